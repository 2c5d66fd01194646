#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "hal/cpu/onednn/block_product.hpp"
#include "hal/cpu/simd/instruction_sets.hpp"
#include "tests/runtime/passes/tune/comparison.hpp"
#include "tests/support/vector_runs.hpp"

// The route that large products take on a CPU with AMX. A Comparison runs every instruction set, and one of them forces
// this route on other CPUs.

namespace jumar::test {
namespace {

/// The instruction set that takes that route. It skips the test where there is none.
std::string forcing_set() {
  const auto& sets = hal::cpu::available_instruction_sets();
  const auto set =
      std::ranges::find_if(sets, [](const auto& each) { return each.name.starts_with("AVX3") && each.matrices; });
  if (set == sets.end()) SKIP("this CPU cannot run oneDNN's products of BF16");
  if (!hal::cpu::prepare_onednn_block({Arithmetic::BF16, 64, 64, 64})) SKIP("this build has no oneDNN");
  return set->name;
}

/// The implementations of the graph's products with that set.
std::vector<std::string> routes_of(const Graph& tuned, const std::string& set) {
  const testing::SimdTarget target(set);
  std::vector<std::string> routes;
  for (const Node& node : tuned.nodes) {
    if (node.as<Tuned>()) routes.push_back(hal::cpu::prepare(kernel_of(tuned, node), 2)->implementation());
  }
  return routes;
}

Var rounded_to_bf16(Var x) { return ops::cast(ops::cast(x, DType::BF16), DType::F32); }

const std::vector<std::string> kThroughOneDnn = {"oneDNN blocks"};

TEST_CASE("large products of bytes go through oneDNN, and stay exact") {
  const std::string set = forcing_set();
  const DType x_type = GENERATE(DType::U8, DType::I8);
  const bool is_conv = GENERATE(false, true);
  Comparison test;
  const Var x_zero = test.input({}, x_type);
  const Var w_zero = test.weights({is_conv ? 130 : 410}, x_type);
  const Var y =
      is_conv ? ops::conv(channels_last_input(test, {1, 38, 19, 21}, x_type), test.weights({130, 38, 3, 3}, x_type),
                          {{{1, 1}, {1, 1}, {1, 1}}}, {1, 1}, x_zero, w_zero)
              : ops::matmul(test.input({170, 301}, x_type), test.weights({301, 410}, x_type), x_zero, w_zero);
  const auto result = test.run({y});
  CHECK(result.error == 0);
  CHECK(routes_of(result.tuned, set) == kThroughOneDnn);
}

TEST_CASE("large products of BF16 go through oneDNN, with their tails") {
  const std::string set = forcing_set();
  for (unsigned seed = 0; seed < 4; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const bool is_conv = seed % 2 == 1;
    const Var x = rounded_to_bf16(is_conv ? channels_last_input(test, {1, 31, 15, 17}) : test.input({170, 135}));
    const Var w = rounded_to_bf16(is_conv ? test.weights({100, 31, 3, 3}) : test.weights({135, 410}));
    const auto result = test.run({random_tail(test, is_conv ? conv(x, w, 1) : ops::matmul(x, w), 1)}, {.bf16 = true});
    CHECK(result.error < 10 * kRounding);
    CHECK(routes_of(result.tuned, set) == kThroughOneDnn);
  }
}

TEST_CASE("products of few rows, and those of F32, stay with Jumar's kernels") {
  const std::string set = forcing_set();
  Comparison test;
  const Var few = ops::matmul(test.input({8, 512}, DType::U8), test.weights({512, 256}, DType::I8));
  const Var floats = ops::matmul(test.input({256, 128}), test.weights({128, 256}));
  CHECK(routes_of(test.graph({few, floats}, true), set) == std::vector<std::string>{"matmul", "matmul"});
}

}  // namespace
}  // namespace jumar::test
