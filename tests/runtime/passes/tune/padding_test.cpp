#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <limits>

#include "tests/runtime/passes/tune/comparison.hpp"

using namespace jumar;
using namespace jumar::ops;
using namespace jumar::test;

namespace {

constexpr double kLowest = std::numeric_limits<float>::lowest();
constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
constexpr double kTolerance = 2e-5;
constexpr int64_t kHeads = 2;
constexpr int64_t kWidth = 32;

/// Builds transformer layers over a batch whose mask is given as text: '1' for a token and '.' for padding.
class Encoder {
 public:
  explicit Encoder(const std::vector<std::string>& rows, bool fixed_sizes = false, unsigned seed = 1)
      : test(seed),
        sequences(fixed_sizes ? Size(std::ssize(rows)) : test.symbol(std::ssize(rows))),
        length(fixed_sizes ? Size(std::ssize(rows[0])) : test.symbol(std::ssize(rows[0]))),
        flags(test.input({sequences, length})),
        embeddings(test.input({sequences, length, kWidth})) {
    auto flag = test.data(0).begin();
    for (const std::string& row : rows) {
      for (const char token : row) *flag++ = token == '1' ? 1 : 0;
    }
  }

  Var mask(double penalty) const {
    const Var is_token = binary(BinaryOp::Less, 0.0, unsqueeze(flags, {1, 2}));
    return select(is_token, scalar_like(flags, 0), scalar_like(flags, penalty));
  }

  Var linear(Var x, int64_t columns, double gain = 0.2) {
    return matmul(x, test.weights({x.dim(-1).value(), columns}) * gain) + test.weights({columns});
  }

  Var normalized(Var x) { return normalize(x, test.weights({kWidth}), test.weights({kWidth}), {}); }

  Var layer(Var x, Var mask, double gain = 0.2) {
    const auto heads = [&] {
      return swap_axes(reshape(linear(x, kWidth, gain), {sequences, length, kHeads, kWidth / kHeads}), 1, 2);
    };
    const std::array projected = {heads(), heads(), heads()};
    const Var attended = attention(projected[0], projected[1], projected[2], mask, 0.25F, zeroes_nan_rows);
    x = normalized(linear(reshape(swap_axes(attended, 1, 2), x.shape()), kWidth) + x);
    return normalized(linear(unary(UnaryOp::Gelu, linear(x, 3 * kWidth)), kWidth) + x);
  }

  Var states(Var mask, double gain = 0.2) { return layer(layer(normalized(embeddings), mask, gain), mask, gain); }
  Var states(double penalty = kLowest) { return states(mask(penalty)); }
  Var masked_sum(Var x) const { return reduce(ReduceOp::Sum, x * broadcast_to(unsqueeze(flags, {2}), x.shape()), {1}); }

  /// Checks the tuned graph against the plain kernels, and gives the number of its kernels that skip padding.
  int64_t skipping_kernels(const std::vector<Var>& outputs) {
    const Comparison::Result result = test.run(outputs);
    CHECK(result.error < kTolerance);
    CHECK(result.new_guards == 0);
    return std::ranges::count_if(result.tuned.nodes,
                                 [](const Node& node) { return name_of(node.op).ends_with("without padding"); });
  }

  Comparison test;
  Size sequences;
  Size length;
  Var flags;
  Var embeddings;
  bool zeroes_nan_rows = false;
};

/// Four matmuls and an attention.
constexpr int64_t kKernelsInLayer = 5;
const std::vector<std::string> kRightPadded = {"111111111", "111......", "1........", "1111111.."};

Var first_token(Var x) { return slice(x, 1, 0, 1); }

}  // namespace

TEST_CASE("padding is skipped wherever it lies, for every way of reading the tokens") {
  const std::vector<std::string> rows = GENERATE(values<std::vector<std::string>>({
      kRightPadded,
      {"......111", "..1111111", "........1"},
      {"11..11...", ".1.....1.", "...1....."},
      {"111111111", "111111111"},
      {"1111....."},
      {"11111....", ".........", "11......."},
  }));
  Encoder model(rows, GENERATE(false, true));
  const Var x = model.states(GENERATE(kLowest, -10000.0));
  Var output;
  SECTION("the first token") { output = first_token(x); }
  SECTION("the last position") { output = slice(x, 1, model.length - 1, 1); }
  SECTION("a masked sum") { output = model.masked_sum(x); }
  SECTION("a masked maximum") {
    const Var is_padding = binary(BinaryOp::Equal, unsqueeze(model.flags, {2}), 0.0);
    output = reduce(ReduceOp::Max, select(is_padding, scalar_like(x, -100), x), {1});
  }
  SECTION("a position that depends on the mask") {
    const Var counts = cast(reduce(ReduceOp::Sum, model.flags, {1}, false), DType::I64);
    const Var starts = iota(*x.builder, DType::I64, {model.sequences}) * size_scalar(*x.builder, model.length);
    output = gather(reshape(x, {model.sequences * model.length, kWidth}), starts + counts - 1.0);
  }
  CHECK(model.skipping_kernels({output}) == 2 * kKernelsInLayer);
}

TEST_CASE("threads share out the tokens of a large padded batch") {
  std::vector<std::string> rows;
  for (const size_t tokens : {70, 3, 41, 1, 64, 18, 55, 9})
    rows.push_back(std::string(tokens, '1').append(70 - tokens, '.'));
  Encoder model(rows);
  CHECK(model.skipping_kernels({model.masked_sum(model.states())}) == 2 * kKernelsInLayer);
}

TEST_CASE("products of bytes skip padding too") {
  Encoder model(kRightPadded);
  const Var x = model.states();
  // The bytes do not come from the states, whose rounding could move one to the next level.
  const Var bytes = model.test.input({model.sequences, model.length, 10}, GENERATE(DType::U8, DType::I8));
  const Var sums = matmul(bytes, model.test.weights({10, kWidth}, DType::I8), model.test.weights({}, bytes.dtype()),
                          model.test.weights({kWidth}, DType::I8));
  CHECK(model.skipping_kernels({model.masked_sum(cast(sums, DType::F32) * 1e-4 * x)}) == 2 * kKernelsInLayer + 1);
}

TEST_CASE("a row that is wholly masked with minus infinity gives what it gave before") {
  Encoder model({"111....", ".......", "11111.."});
  model.zeroes_nan_rows = GENERATE(false, true);
  CHECK(model.skipping_kernels({first_token(model.states(kMinusInfinity))}) == 2 * kKernelsInLayer);
}

TEST_CASE("a NaN among the padding still reaches its sequence") {
  Encoder model(kRightPadded);
  model.test.data(1)[(9 + 7) * kWidth] = NAN;
  CHECK(model.skipping_kernels({model.masked_sum(model.states())}) == 2 * kKernelsInLayer);
}

TEST_CASE("tokens that the mask does not quite hide are computed") {
  Encoder model(kRightPadded);
  Var output;
  SECTION("a small penalty") { output = first_token(model.states(-3)); }
  SECTION("a penalty that large scores outweigh") { output = first_token(model.states(model.mask(-1000), 8)); }
  SECTION("a second layer with another mask") {
    const Var x = model.layer(model.normalized(model.embeddings), model.mask(kLowest));
    output = first_token(model.layer(x, flip(model.mask(kLowest), 3)));
  }
  SECTION("a mask that shows padding to one query") {
    const Var query = iota(*model.flags.builder, DType::F32, {1, 1, model.length, 1}, 2);
    const Var zero = scalar_like(query, 0);
    output = first_token(model.states(select(binary(BinaryOp::Equal, query, 1.0), zero, model.mask(kLowest))));
  }
  SECTION("weights that are not zero at the padding") {
    output = reduce(ReduceOp::Sum, model.states() * (unsqueeze(model.flags, {2}) + 0.5), {1});
  }
  CHECK(model.skipping_kernels({output}) > 0);
}

TEST_CASE("a mask that is the same for every request marks no padding") {
  Encoder model(kRightPadded, true);
  const Var bias = model.test.weights({kHeads, model.length.value(), model.length.value()});
  CHECK(model.skipping_kernels({first_token(model.states(bias))}) == 0);
}

TEST_CASE("an attention drops a mask of zeros") {
  Comparison test;
  const Var x = test.input({2, 5, 8});
  const auto inputs_with = [&](double addend) {
    const Var mask = broadcast_to(scalar_like(x, addend), {5, 5});
    return attention(x, x, x, mask, 1).producer()->inputs.size();
  };
  CHECK(inputs_with(0) == 3);
  CHECK(inputs_with(kMinusInfinity) == 4);
}

TEST_CASE("nothing is skipped where padding can reach an output") {
  Encoder model(kRightPadded);
  std::vector<Var> outputs;
  SECTION("all tokens are an output too") {
    const Var x = model.states();
    outputs = {x, first_token(x)};
  }
  SECTION("a plain mean") { outputs = {mean(model.states(), {1})}; }
  SECTION("a running sum over the tokens") {
    outputs = {model.masked_sum(cumulative(ReduceOp::Sum, model.states(), 1))};
  }
  SECTION("a scale from the whole batch, as in dynamic quantisation") {
    const Var x = model.states();
    outputs = {first_token(x / reduce(ReduceOp::Max, x, {0, 1, 2}))};
  }
  SECTION("the sequences change places") { outputs = {model.masked_sum(flip(model.states(), 0))}; }
  SECTION("the tokens change places") { outputs = {model.masked_sum(flip(model.states(), 1))}; }
  SECTION("the axes are cut another way") {
    const Var swapped = swap_axes(reshape(model.states(), {model.length, model.sequences, kWidth}), 0, 1);
    outputs = {model.masked_sum(swapped)};
  }
  SECTION("a finite penalty, and scores without a bound") {
    outputs = {first_token(model.layer(model.embeddings, model.mask(-10000)))};
  }
  SECTION("no mask") { outputs = {model.masked_sum(model.states(Var()))}; }
  CHECK(model.skipping_kernels(outputs) == 0);
}

TEST_CASE("layers before one that mixes tokens compute them all") {
  Encoder model(kRightPadded);
  const Var mask = model.mask(kLowest);
  const Var mixed = cumulative(ReduceOp::Sum, model.layer(model.normalized(model.embeddings), mask), 1, false, true);
  CHECK(model.skipping_kernels({first_token(model.layer(model.normalized(mixed), mask))}) == kKernelsInLayer);
}
