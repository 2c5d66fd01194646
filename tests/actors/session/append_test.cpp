#include <fmt/format.h>
#include <fmt/ranges.h>

#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "tests/support/case_count.hpp"
#include "tests/support/device_memory_cases.hpp"

namespace jumar::testing {
namespace {

/// Each makes `y` from the cache, before or after it has grown along `axis`.
const std::vector<std::string> kReaders = {
    "y = Identity(present)",
    "y = Neg(past)",
    "y = Transpose(present)",
    "y = Slice(present, last, far, axis)",
    "y = Slice(present, zero, one, zero)",
    "y = Reshape(present, last)",
    "a = Abs(present)  y = ReduceMax(a, axis)",
    "y = Concat<axis = AXIS>(present, past)",
    "i = NonZero(x)  n = Size(i)  c = CastLike(n, x)  a = Add(past, c)  y = Concat<axis = AXIS>(a, present)",
};
const std::vector<std::string> kWriters = {
    "present = Concat<axis = AXIS>(past, x)",
    "r = Abs(x)  present = Concat<axis = AXIS>(past, r, x)",
    "present = Concat<axis = AXIS>(x, past)",
    "all = Concat<axis = AXIS>(past, x)  present = Slice(all, window, far, axis)",
};

TEST_CASE("a variable gives what passing its value by hand gives, however it is extended and read") {
  int in_place = 0;
  const int cases = case_count(150, 40);
  for (int seed = 0; seed < cases; ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](const auto& choices) { return *(std::begin(choices) + random() % std::size(choices)); };
    Dims shape(1 + random() % 4);
    for (int64_t& size : shape) size = pick(std::array{1, 2, 3, 16});
    const size_t axis = random() % shape.size();
    const auto declared = [&, open = random() % 2 == 0](const char* length) {
      std::vector<std::string> sizes;
      for (const int64_t size : shape) sizes.push_back(open && sizes.empty() ? "B" : std::to_string(size));
      sizes[axis] = length;
      return fmt::format("float[{}]", fmt::join(sizes, ", "));
    };
    std::string body = (random() % 2 == 0 ? kWriters[0] : pick(kWriters)) + "  " + pick(kReaders);
    for (size_t at = 0; (at = body.find("AXIS")) != std::string::npos;) body.replace(at, 4, std::to_string(axis));
    const std::string text = fmt::format(
        "g ({} x, {} past) => (float[] y, float[] present) <int64[1] axis = {{{}}}, int64[1] last = {{-1}}, "
        "int64[1] far = {{999}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] window = {{-3}}> {{ {} }}",
        declared("S"), declared("P"), axis, body);
    const std::string device = pick(std::array{"sim", "sim:910b2", "sim:310p3"});
    GraphOptions options{.compile = {.fuse = random() % 4 != 0, .streams = pick(std::array{"auto", "path-cover"})}};
    CAPTURE(seed, device, text);

    Session session({.devices = {device}, .strict = true, .seed = static_cast<uint64_t>(seed)});
    const GraphHandle by_hand = session.add("by hand", model_of(text), options);
    options.variables = {{"v", "past", "present", pick(std::array{0, 5})}};
    const GraphHandle kept = session.add("kept", by_hand.model(), options);
    shape[axis] = random() % 3;
    Value past = wavy(shape, seed);
    session.set_variable("v", past);
    for (int step = 0; step < 5; ++step) {
      shape[axis] = step == 3 ? 0 : 1 + random() % 2;
      const Tensor x = wavy(shape, step);
      const Outputs expected = by_hand.run({x, past});
      past = expected[1];
      REQUIRE(kept.run({x}).at(0).tensor == expected[0].tensor);
      REQUIRE(session.variable("v").tensor == past.tensor);
    }
    in_place += std::ranges::any_of(kept.summary().variants, [](const auto& plan) { return !plan.aliases.empty(); });
  }
  CHECK(in_place > cases / 4);
}

TEST_CASE("states whose variable gets new rows anywhere give what passing it by hand gives") {
  const Model model =
      model_of(R"(g (float[2, S, 16] x, int64[1] at, float[2, P, 16] past) => (float[] y, float[] present)
      <int64[1] axis = {1}, int64[1] zero = {0}, int64[1] far = {999}> {
        before = Slice(past, zero, at, axis)
        front = Concat<axis = 1>(before, x)
        end = Shape<start = 1, end = 2>(front)
        after = Slice(past, end, far, axis)
        present = Concat<axis = 1>(front, after)
        y = Neg(front)
      })");
  for (int seed = 0; seed < case_count(20, 6); ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Session session({.devices = {seed % 2 == 0 ? "sim" : "sim:910b2"}, .strict = true});
    const GraphHandle by_hand = session.add("by hand", model);
    const GraphHandle kept = session.add("kept", model, GraphOptions{.variables = {{"v", "past", "present"}}});
    std::vector<std::pair<State, Tensor>> states = {
        {session.create_state({{"v", wavy({2, 9, 16}, seed)}}), wavy({2, 9, 16}, seed)}};
    for (int step = 0; step < 40; ++step) {
      const size_t chosen = random() % states.size();
      if (random() % 16 == 0) states.emplace_back(session.copy_state(states[chosen].first), states[chosen].second);
      auto& [state, past] = states[chosen];
      const Tensor x = wavy({2, static_cast<int64_t>(1 + random() % 3), 16}, step);
      const auto row = static_cast<int64_t>(random() % (past.shape()[1] + 1));
      const Tensor at = Tensor::of({1}, std::vector{row});
      const Outputs expected = by_hand.run({x, at, past});
      past = expected[1].tensor;
      REQUIRE(kept.run({x, at}, {.state = state}).at(0).tensor == expected[0].tensor);
      for (const auto& [other, value] : states) REQUIRE(session.variable("v", other).tensor == value);
    }
  }
}

TEST_CASE("the caches of ONNX's Attention grow in place") {
  const Model model = Model::from_text(R"(<ir_version: 11, opset_import: ["": 23]>
      g (float[B, 4, S, 16] q, float[B, 2, S, 16] x, float[B, 2, P, 16] k, float[B, 2, P, 16] v)
          => (float[B, 4, S, 16] y, float[B, 2, T, 16] keys, float[B, 2, T, 16] values) {
        n = Neg(x)
        y, keys, values = Attention(q, x, n, , k, v)
      })");
  Session session({.devices = {GENERATE("sim", "sim:910b2")}, .strict = true});
  const GraphHandle by_hand = session.add("by hand", model);
  const GraphHandle kept =
      session.add("kept", model, GraphOptions{.variables = {{"k", "k", "keys", 8}, {"v", "v", "values", 8}}});
  Outputs expected(3, Tensor::zeros(DType::F32, {2, 2, 0, 16}));
  for (const char* name : {"k", "v"}) session.set_variable(name, expected[0]);
  for (int token = 0; token < 4; ++token) {
    const Tensor q = wavy({2, 4, 1, 16}, token);
    const Tensor x = wavy({2, 2, 1, 16}, -token);
    expected = by_hand.run({q, x, expected[1], expected[2]});
    CHECK(is_close(kept.run({q, x})[0], expected[0]));
  }
  CHECK(kept.summary().variants.at(0).aliases.size() == 2);
  CHECK(kept.counters().moved_bytes == 0);
}

}  // namespace
}  // namespace jumar::testing
