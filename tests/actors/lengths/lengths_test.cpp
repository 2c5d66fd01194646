#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include <jumar/simulation.hpp>

#include "tests/actors/session/fixtures.hpp"

namespace jumar::testing {
namespace {

constexpr int64_t kWidth = 32;
constexpr int64_t kTableRows = 64;

/// The parts of a small encoder, in ONNX's text. Each test changes some.
struct Encoder {
  std::string first_input;
  std::string positions = "range = Range(zero, length, one)  place = Gather(table, range)";
  std::string flags = "flags = Unsqueeze(mask, middle)";
  std::string penalty = "hidden = Cast<to = 1>(flags)  gap = Sub(unit, hidden)  penalty = Mul(gap, lowest)";
  std::string head = "y = Gather<axis = 1>(states, zero)";

  Model model() const {
    Floats table(kTableRows * kWidth);
    for (size_t index = 0; index < table.size(); ++index) table[index] = std::sin(1.7F * index) / 4;
    const std::string weights = fmt::format("{:f}", fmt::join(std::span(table).last(kWidth * kWidth), ","));
    const std::string gain = fmt::format("{:f}", fmt::join(std::span(table).last(kWidth), ","));
    const std::string constants =
        fmt::format("float[64, 32] table = {{{:f}}}, float[32, 32] w = {{{}}}, float[32] gain = {{{}}}",
                    fmt::join(table, ","), weights, gain);
    return model_of("g (" + first_input + "int64[N, T] ids, int64[N, T] mask) => (float[] y) <" + constants + R"(,
        int64 zero = {0}, int64 one = {1}, int64 last = {-1}, int64[1] axis1 = {1}, int64[1] axis2 = {2},
        int64[1] end = {-1}, int64[2] middle = {1, 2}, int64[3] after = {1, 2, 3}, int64[3] before = {0, 1, 2},
        int64[4] heads = {0, 0, 2, 16}, int64[3] joined = {0, 0, 32},
        int64[1, 64] slots = {)" +
                    fmt::format("{}", fmt::join(Dims(kTableRows, 3), ",")) + R"(},
        float unit = {1}, float nothing = {0}, float lowest = {-3.4e38}, float mild = {-3}> {
        sizes = Shape(ids)  rows = Gather(sizes, zero)  length = Gather(sizes, one)
        )" + positions +
                    R"(
        words = Gather(table, ids)  sum = Add(words, place)  x = LayerNormalization(sum, gain)
        )" + flags + "\n" +
                    penalty + R"(
        p = MatMul(x, w)  split = Reshape(p, heads)
        q = Transpose<perm = [0, 2, 1, 3]>(split)  k = Transpose<perm = [0, 2, 3, 1]>(split)
        scores = MatMul(q, k)  masked = Add(scores, penalty)  shares = Softmax(masked)  mixed = MatMul(shares, q)
        tokens = Transpose<perm = [0, 2, 1, 3]>(mixed)  flat = Reshape(tokens, joined)  states = MatMul(flat, w)
        real = Cast<to = 1>(mask)  weights = Unsqueeze(real, axis2)
        )" + head + "}");
  }
};

Inputs sentence(int64_t rows, int64_t length, int64_t flag = 1) {
  Dims ids(rows * length);
  for (size_t index = 0; index < ids.size(); ++index) ids[index] = 1 + (length + 7 * index) % (kTableRows - 1);
  return {Tensor::of({rows, length}, ids), Tensor::of({rows, length}, Dims(ids.size(), flag))};
}

const std::vector<Inputs> kMixedLengths = {sentence(1, 5), sentence(2, 9), sentence(1, 3), sentence(1, 8)};

/// Queues the requests behind one that hangs, compares each with a run of its own, and says how many were merged.
uint64_t merged(const Encoder& encoder, const std::vector<Inputs>& inputs = kMixedLengths) {
  CAPTURE(encoder.positions, encoder.flags, encoder.penalty, encoder.head);
  const Model model = encoder.model();
  Simulation simulation(1);
  const GraphHandle alone = simulation.session().add("alone", model);
  const GraphHandle graph = simulation.session().add("g", model, GraphOptions{.max_in_flight = 1, .max_batch = 8});
  graph.run(inputs[0]);
  simulation.inject({Fault::Kind::KernelHangs});
  const Request hung = graph.submit(inputs[0]);
  simulation.settle();
  std::vector<Request> requests;
  for (const Inputs& each : inputs) requests.push_back(graph.submit(each));
  simulation.settle();
  simulation.clear_faults();
  hung.get();
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor got = requests[index].get()[0].tensor;
    const Tensor expected = alone.run(inputs[index])[0].tensor;
    REQUIRE(got.shape() == expected.shape());
    int wrong = 0;
    for (int64_t at = 0; at < got.size(); ++at) wrong += !(std::abs(got.number_at(at) - expected.number_at(at)) < 1e-4);
    CHECK(wrong == 0);
  }
  const uint64_t count = graph.counters().batched;
  simulation.finish();
  return count;
}

const std::string kMaskedSum = "kept = Mul(states, weights)  total = ReduceSum(kept, axis1)\n";
const std::string kRanges = R"(
    row_range = Range(zero, rows, one)  key_range = Range(zero, length, one)
    row = Unsqueeze(row_range, after)  key = Unsqueeze(key_range, before)
)";

TEST_CASE("requests of different lengths merge where a mask keeps padding from the outputs") {
  CHECK(merged({}) == 4);
  CHECK(merged({.head = kMaskedSum + "count = ReduceSum(weights, axis1)  y = Div(total, count)"}) == 4);
  CHECK(merged({.penalty = "seen = Cast<to = 9>(flags)  penalty = Where(seen, nothing, lowest)"}) == 4);
  CHECK(merged({.positions = "counts = CumSum(mask, one)  place = Gather(table, counts)"}) == 4);
}

TEST_CASE("they merge where an exporter indexes with ranges") {
  CHECK(merged({.flags = kRanges + R"(
      starts = Mul(row, length)  offsets = Add(key, starts)  all = Reshape(mask, end)  flags = Gather(all, offsets))"}) ==
        4);
  CHECK(merged({.flags = kRanges + R"(
      both = Add(row, key)  grid = Shape(both)  r = Expand(row, grid)  c = Expand(key, grid)
      r1 = Unsqueeze(r, end)  c1 = Unsqueeze(c, end)  pairs = Concat<axis = -1>(r1, c1)  flags = GatherND(mask, pairs))"}) ==
        4);
  CHECK(merged({.positions = R"(
      counts = CumSum(mask, one)  n = Shape<end = 1>(ids)  per_row = Concat<axis = 0>(n, axis1)
      copies = Expand(slots, per_row)  kinds = GatherElements<axis = 1>(copies, counts)  place = Gather(table, kinds))"}) ==
        4);
}

TEST_CASE("they stay apart where padding or the length could reach an output") {
  CHECK(merged({.head = "y = Identity(states)"}) == 0);
  CHECK(merged({.head = "y = Gather<axis = 1>(states, last)"}) == 0);
  CHECK(merged({.head = "y = ReduceSum(states, axis1)"}) == 0);
  CHECK(merged({.head = "kept = Mul(states, weights)  y = ReduceMean(kept, axis1)"}) == 0);
  CHECK(merged({.head = "kept = Mul(states, weights)  y = ReduceMax(kept, axis1)"}) == 0);
  CHECK(merged({.head = kMaskedSum + "gaps = Sub(unit, weights)  n = ReduceSum(gaps, axis1)  y = Add(total, n)"}) == 0);
  CHECK(merged({.penalty = "seen = Cast<to = 9>(flags)  penalty = Where(seen, nothing, mild)"}) == 0);
  CHECK(merged({.penalty = "seen = Cast<to = 9>(flags)  penalty = Where(seen, lowest, nothing)"}) == 0);
  CHECK(merged({.positions = "range = Range(length, zero, last)  place = Gather(table, range)"}) == 0);
  CHECK(merged({.positions = "counts = CumSum<reverse = 1>(ids, one)  few = Min(counts, length)"
                             "  place = Gather(table, few)"}) == 0);
  CHECK(merged({.flags = kRanges + R"(
      starts = Mul(key, rows)  offsets = Add(row, starts)  all = Reshape(mask, end)  flags = Gather(all, offsets))"}) ==
        0);
}

TEST_CASE("a request is padded only if its mask is all ones, and if its batch would not be mostly padding") {
  CHECK(merged({}, {sentence(1, 5), sentence(1, 4, 0), sentence(1, 7)}) == 2);
  CHECK(merged({}, {sentence(1, 5, 0), sentence(1, 5, 0), sentence(1, 7, 0)}) == 2);
  CHECK(merged({}, {sentence(4, 2), sentence(4, 3), sentence(1, 14)}) == 2);
}

TEST_CASE("a padded batch takes no more members once it has enough tokens") {
  CHECK(merged({}, {sentence(8, 9), sentence(8, 8), sentence(8, 7)}) == 2);
}

TEST_CASE("requests run again alone if their padding overflows") {
  // Only the padding has the id 0.
  const Encoder overflows{.positions = R"(
      is_pad = Equal(ids, zero)  huge = Where(is_pad, lowest, nothing)  square = Mul(huge, huge)
      place = Unsqueeze(square, axis2))"};
  CHECK(merged(overflows) == 0);
  // A comparison would hide the NaN.
  const std::string sign =
      "s = Gather<axis = 1>(states, zero)  positive = Greater(s, nothing)  y = Cast<to = 1>(positive)";
  CHECK(merged({.positions = overflows.positions, .head = sign}) == 0);
}

TEST_CASE("a padded batch finds its length although its first input is empty") {
  std::vector<Inputs> inputs;
  for (const int64_t length : {9, 8, 5}) {
    Inputs& each = inputs.emplace_back(sentence(1, length));
    each.values.emplace(each.values.begin(), Tensor(DType::F32, {1, length, 0}));
  }
  CHECK(merged({.first_input = "float[N, T, K] unused, "}, inputs) == 3);
}

}  // namespace
}  // namespace jumar::testing
