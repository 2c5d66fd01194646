#include <fmt/format.h>
#include <fmt/ranges.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "hal/ascend/model/cost.hpp"
#include "messages/plan/tiled_weights.hpp"
#include "tests/hal/ascend/card_fixture.hpp"

// Weights that are stored in the cube's layout, so that CANN does not convert them at each call.

using namespace jumar;
using namespace jumar::testing;
using Catch::Matchers::ContainsSubstring;

namespace {

/// A graph of `x` and the constant weights `w` and bias `b`, all in float16.
std::string graph_of(const Dims& x, const Dims& w, int64_t biases, const std::string& nodes) {
  const auto constant = [](const char* name, const Dims& shape) {
    const Tensor values = wavy(shape);
    return fmt::format("float[{}] {} = {{{:.3f}}}", fmt::join(shape, ","), name,
                       fmt::join(values.values<const float>(), ","));
  };
  return fmt::format("g (float16[{}] x) => (y) <{}, {}> {{ w = Cast<to = 10>(wide_w) b = Cast<to = 10>(wide_b) {} }}",
                     fmt::join(x, ","), constant("wide_w", w), constant("wide_b", {biases}), nodes);
}

/// The graph must agree with the host, on the card and on its simulator. Returns whether the card got tiled weights.
bool runs_with_tiles(const std::string& chip, const std::string& graph, const Dims& x) {
  const FreshCard card(chip == "310p3" ? "Ascend310P3" : "Ascend910B2");
  const std::vector<Value> inputs = {wavy_halves(x)};
  const auto conversions = [] {
    return standin::calls_of("aclnnTransMatmulWeightGetWorkspaceSize") +
           standin::calls_of("aclnnTransConvolutionWeightGetWorkspaceSize");
  };
  card.expect_as_on_host(graph, inputs);
  CHECK(card.warnings().empty());
  const auto run_on = [&](const std::string& device) {
    return Session({.devices = {device}}).add("g", opset_23_model_of(graph)).run(inputs);
  };
  expect_same(run_on("sim:" + chip), run_on("cpu"));

  // The planner has asked all its questions after one request, and the second plans each call again to capture it.
  Session session(card.options());
  const GraphHandle handle = session.add("g", opset_23_model_of(graph));
  handle.run(inputs);
  const int before = conversions();
  handle.run(inputs);
  return conversions() > before;
}

Tensor counting(const Dims& shape) {
  Tensor tensor(DType::I16, shape);
  std::ranges::generate(tensor.values<int16_t>(), [next = int16_t{0}]() mutable { return ++next; });
  return tensor;
}

}  // namespace

TEST_CASE("tiles hold each weight where CANN's formats put it, and zeros elsewhere") {
  const Tensor matrix = tile_weights(counting({20, 40}));
  CHECK(matrix.shape() == Dims{3, 2, 16, 16});
  // Row 17 and column 35 are at [35 / 16, 17 / 16, 17 % 16, 35 % 16].
  CHECK(matrix.integer_at(((2 * 2 + 1) * 16 + 1) * 16 + 3) == 17 * 40 + 35 + 1);
  CHECK(std::ranges::count(matrix.values<const int16_t>(), 0) == matrix.size() - int64_t{20} * 40);

  const Tensor filter = tile_weights(counting({40, 20, 2, 3}));
  CHECK(filter.shape() == Dims{2, 2, 3, 3, 16, 16});
  // Filter 35, channel 17 and tap (1, 2) are at [17 / 16, 1, 2, 35 / 16, 35 % 16, 17 % 16].
  CHECK(filter.integer_at(((((1 * 2 + 1) * 3 + 2) * 3 + 2) * 16 + 3) * 16 + 1) == ((35 * 20 + 17) * 2 + 1) * 3 + 2 + 1);
  CHECK(std::ranges::count(filter.values<const int16_t>(), 0) == filter.size() - int64_t{40} * 20 * 6);
}

TEST_CASE("a 310P gets its matmuls' weights in tiles") {
  const std::string nodes = GENERATE("y = MatMul(x, w)", "p = MatMul(x, w) y = Add(p, b)");
  const Dims x = GENERATE(Dims{2, 3, 20}, Dims{16, 32});
  const int64_t columns = GENERATE(40, 48);
  CHECK(runs_with_tiles("310p3", graph_of(x, {x.back(), columns}, columns, nodes), x));
}

TEST_CASE("a 310P gets the filters of plain convolutions in tiles") {
  const Dims x = {2, 20, 5, 6};
  CHECK(runs_with_tiles("310p3", graph_of(x, {24, 20, 3, 2}, 24, "y = Conv<pads = [1, 0, 0, 1]>(x, w, b)"), x));
  CHECK(runs_with_tiles("310p3", graph_of(x, {24, 20, 1, 1}, 24, "y = Conv(x, w)"), x));
  CHECK(!runs_with_tiles("310p3", graph_of(x, {24, 10, 3, 2}, 24, "y = Conv<group = 2>(x, w, b)"), x));
  CHECK(!runs_with_tiles("310p3", graph_of(x, {20, 24, 3, 2}, 24, "y = ConvTranspose(x, w, b)"), x));
  CHECK(!runs_with_tiles("910b2", graph_of(x, {24, 20, 3, 2}, 24, "y = Conv(x, w, b)"), x));
}

TEST_CASE("a 910B gets tiles only for weights that it cannot convert as it loads them") {
  CHECK(runs_with_tiles("910b2", graph_of({3, 700}, {700, 100}, 100, "y = Gemm(x, w, b)"), {3, 700}));
  CHECK(!runs_with_tiles("910b2", graph_of({3, 700}, {700, 96}, 96, "y = Gemm(x, w, b)"), {3, 700}));
}

TEST_CASE("weights that another node reads too stay plain, as does a single column") {
  CHECK(!runs_with_tiles("310p3", graph_of({20, 20}, {20, 20}, 1, "p = MatMul(x, w) y = Mul(p, w)"), {20, 20}));
  CHECK(!runs_with_tiles("310p3", graph_of({5, 20}, {20, 1}, 1, "y = MatMul(x, w)"), {5, 20}));
}

TEST_CASE("a card that misreads tiled weights, or cannot take them, gets plain ones") {
  const FreshCard card("Ascend310P3");
  const bool misreads = GENERATE(false, true);
  if (misreads) {
    standin::spoil("tiles");
  } else {
    standin::remove_kernel("TransMatmulWeight");
  }
  card.expect_as_on_host(graph_of({5, 20}, {20, 40}, 1, "y = MatMul(x, w)"), {wavy_halves({5, 20})});
  if (!misreads) return;
  REQUIRE(card.warnings().size() == 1);
  CHECK_THAT(card.warnings()[0], ContainsSubstring("aclnnMatmul(float16, tiled) gives wrong values"));
}

TEST_CASE("the timing model counts the conversion that tiles save") {
  const auto kernels = [](const char* chip, int64_t rows, const Shape& weights) {
    const Kernel kernel{
        Layer{MatMul()}, {{DType::F16, {rows, 512}}, {DType::F16, weights}}, {{DType::F16, {rows, 1024}}}};
    return hal::ascend::kernel_cost(hal::ascend::find_chip(chip).value(), kernel).tasks;
  };
  CHECK(kernels("310p3", 1, {512, 1024}) == 3);
  CHECK(kernels("310p3", 1, {64, 32, 16, 16}) == 2);
  CHECK(kernels("310p3", 16, {512, 1024}) == 1);
  CHECK(kernels("910b2", 1, {512, 1024}) == 1);
}
