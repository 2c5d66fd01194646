#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "tests/runtime/passes/tune/comparison.hpp"

// Layers that networks which make images have: group normalisation, and a last convolution with few channels.

namespace jumar::test {
namespace {

template <class Primitive>
int64_t count_of(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return node.as<Primitive>() != nullptr; });
}

/// Whether a sum keeps the last axis, as those over the pixels of a channels-last image do.
bool is_split(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.as<Reduce>() && node.as<Reduce>()->axes.back() < graph.type(node.inputs[0]).rank() - 1;
  });
}

Var normalized_groups(Var x, int64_t groups) {
  const Size group_size = floor_div(product(std::span(x.shape()).subspan(1)), groups);
  return ops::normalize(ops::reshape(x, {x.dim(0), groups, group_size}), {}, {}, {});
}

TEST_CASE("a group normalisation between convolutions stays channels-last") {
  const int64_t groups = GENERATE(1, 4, 24);
  const bool is_image = GENERATE(false, true);
  const bool scales_groups = GENERATE(false, true);
  CAPTURE(groups, is_image, scales_groups);
  Comparison test;
  const Shape shape = is_image ? Shape{test.symbol(2), 16, test.symbol(9), 7} : Shape{2, 16, test.symbol(50)};
  const Dims kernel(shape.size() - 2, 1);
  const Var x = conv(channels_last_input(test, shape), test.weights(with_kernel({24, 16}, kernel)));
  Var y = normalized_groups(x, groups);
  if (scales_groups) y = y * test.weights({1, groups, 1}) + test.weights({1, groups, 1});
  y = conv(ops::reshape(y, x.shape()), test.weights(with_kernel({16, 24}, kernel)));

  const auto result = test.run({ops::move_axis(y, 1, -1)});
  CHECK(result.error < kRounding);
  CHECK(result.new_guards == 0);
  CHECK(is_split(result.tuned));
}

TEST_CASE("a group that is far from zero keeps the digits of its variance") {
  Comparison test;
  const Var x = conv(test.input({1, 16, 40, 40}), test.weights({16, 16, 1, 1})) + 1000.0;
  const auto result = test.run({ops::reshape(normalized_groups(x, 4), x.shape())});
  CHECK(result.error < 1e-4);
  CHECK(is_split(result.tuned));
}

TEST_CASE("other normalisations are left whole") {
  Comparison test;
  const Var x = conv(test.input({2, 16, 6, 6}), test.weights({12, 16, 1, 1}));
  Var y;
  SECTION("groups that cut a channel") { y = ops::reshape(normalized_groups(x, 8), x.shape()); }
  SECTION("a scale that makes several groups of one") {
    y = ops::reshape(normalized_groups(x, 1) * test.weights({1, 3, 1}), {2, 36, 6, 6});
  }
  SECTION("no convolution before it") {
    const Var plain = test.input({2, 16, 6, 6});
    y = conv(ops::reshape(normalized_groups(plain, 4), plain.shape()), test.weights({12, 16, 1, 1}));
  }
  const auto result = test.run({y});
  CHECK(result.error < kRounding);
  CHECK(!is_split(result.tuned));
}

TEST_CASE("repeating pixels keeps an image channels-last for the work before the next convolution") {
  Comparison test;
  const Var x = conv(test.input({2, 16, 3, 5}), test.weights({24, 16, 1, 1}));
  const View twice{{0, 1, 2, -1, 3, -1}, Dims(6, 1), Shape(4)};
  const Var larger = ops::reshape(ops::view(x, twice, {2, 24, 3, 2, 5, 2}), {2, 24, 6, 10});
  const Var y = ops::reshape(normalized_groups(larger, 4), larger.shape());
  const auto result = test.run({conv(y, test.weights({16, 24, 1, 1}))});
  CHECK(result.error < kRounding);
  CHECK(is_split(result.tuned));
}

TEST_CASE("a convolution with few output channels adds its taps afterwards") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t axes = test.between(1, 3);
    const int64_t taps = test.one_of({2, 3, axes == 3 ? 3 : 7});
    Shape shape = {test.between(1, 2), 160};
    for (int64_t axis = 0; axis < axes; ++axis) shape.push_back(test.symbol(2 * taps + test.between(0, 2)));
    const Var x = test.input(shape);
    const Var w = test.weights(with_kernel({test.between(1, 4), 160}, Dims(axes, taps)));
    if (seed % 2 == 0) test.data(0)[test.between(0, 100)] = NAN;
    const auto result = test.run({conv(x, w, test.between(0, taps), 1, 1, test.between(1, 2))});
    CHECK(result.error < kRounding);
    CHECK(result.new_guards == 0);
    CHECK(count_of<Binary>(result.tuned) == taps - 1);
  }
}

}  // namespace
}  // namespace jumar::test
