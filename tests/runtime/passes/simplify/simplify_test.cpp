#include "runtime/passes/simplify/simplify.hpp"

#include <catch2/catch_test_macros.hpp>

#include "tests/runtime/passes/simplify/same_results.hpp"

using namespace jumar;
using namespace jumar::testing;

namespace {

/// The primitives that remain, once their results have been checked against those of the graph as it was traced.
std::string simplified(const std::string& text, const std::vector<Value>& inputs) {
  const Traced traced(graph_text(text, 17), inputs);
  const Graph graph = simplify(traced.slice.graph, traced.context);
  check_same_results(traced, graph, inputs);
  return primitives(graph);
}

bool has(const std::string& primitives, const std::string& name) { return primitives.find(name) != std::string::npos; }

std::string with(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

}  // namespace

TEST_CASE("GELU is found, and its near misses are not") {
  const std::string gelu =
      R"(g (float[N] x, float[N] z) => (float[N] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    scaled = Div(x, root)
    curve = Erf(scaled)
    gate = Add(curve, one)
    product = Mul(x, gate)
    y = Mul(product, half) })";
  const std::vector<Value> inputs = {wavy({9}), wavy({9}, 1)};
  CHECK(simplified(gelu, inputs) == "Gelu");
  CHECK_FALSE(has(simplified(with(gelu, "1.4142135", "1.41"), inputs), "Gelu"));
  CHECK_FALSE(has(simplified(with(gelu, "Mul(x, gate)", "Mul(z, gate)"), inputs), "Gelu"));
  CHECK_FALSE(has(simplified(with(gelu, "Div(x, root)", "Div(root, x)"), inputs), "Gelu"));
  CHECK_FALSE(has(simplified(with(gelu, "{0.5}", "{0.25}"), inputs), "Gelu"));
}

TEST_CASE("layer normalisation is found, and its near misses are not") {
  const std::string norm = R"(g (float[3, 3] x) => (float[3, 3] y)
      <float two = {2}, float epsilon = {0.001}, float[3] scale = {1, 2, 3}, float[3] bias = {4, 5, 6}> {
    mean = ReduceMean<axes = [-1]>(x)
    deviation = Sub(x, mean)
    square = Pow(deviation, two)
    variance = ReduceMean<axes = [1]>(square)
    padded = Add(variance, epsilon)
    root = Sqrt(padded)
    unit = Div(deviation, root)
    scaled = Mul(unit, scale)
    y = Add(scaled, bias) })";
  const std::vector<Value> inputs = {wavy({3, 3})};
  CHECK(simplified(norm, inputs) == "Normalize");
  CHECK_FALSE(has(simplified(with(norm, "axes = [1]", "axes = [0]"), inputs), "Normalize"));
  CHECK_FALSE(has(simplified(with(norm, "axes = [1]", "axes = [1], keepdims = 0"), inputs), "Normalize"));
  CHECK_FALSE(has(simplified(with(norm, "Div(deviation", "Div(x"), inputs), "Normalize"));
  CHECK_FALSE(has(simplified(with(norm, "{2}", "{4}"), inputs), "Normalize"));
  CHECK(has(simplified(with(norm, "axes = [-1]", "axes = [0]"), inputs), "Sub Normalize"));
  CHECK(simplified(with(norm, "float[3] scale", "float[3, 1] scale"), inputs) == "Normalize Mul Add");
}

TEST_CASE("attention is found, and its near misses are not") {
  const std::string attention =
      R"(g (float[2, L, 4] q, float[2, L, 4] k, float[2, L, 4] v, float[L, L] mask) => (float[2, L, 4] y)
      <float root = {2}, float zero = {0}> {
    keys = Transpose<perm = [0, 2, 1]>(k)
    scores = MatMul(q, keys)
    scaled = Div(scores, root)
    logits = Add(scaled, mask)
    p = Softmax<axis = -1>(logits)
    y = MatMul(p, v) })";
  const Tensor mask = wavy({3, 3});
  std::ranges::fill(mask.values<float>().first(3), -INFINITY);
  const std::vector<Value> inputs = {wavy({2, 3, 4}), wavy({2, 3, 4}, 1), wavy({2, 3, 4}, 2), mask};
  CHECK(simplified(attention, inputs) == "Attention");
  CHECK(simplified(
            with(attention, "y = MatMul(p, v)", "bad = IsNaN(p)\n safe = Where(bad, zero, p)\n y = MatMul(safe, v)"),
            inputs) == "Attention");
  CHECK_FALSE(has(simplified(with(attention, "axis = -1", "axis = 1"), inputs), "Attention"));
  CHECK_FALSE(has(simplified(with(attention, "Div(scores, root)", "Div(root, scores)"), inputs), "Attention"));
  CHECK_FALSE(has(simplified(with(attention, "Add(scaled, mask)", "Mul(scaled, mask)"), inputs), "Attention"));
  CHECK_FALSE(has(simplified(with(attention, "4] y)", "4] y, float[2, L, L] p)"), inputs), "Attention"));
}

TEST_CASE("attention is found with a bias beside its mask, and with scores that are filled in") {
  const std::string attention =
      R"(g (float[2, L, 2] x, float[2, L, 2] z, float[L, L] bias, float[2, 1, L] mask) => (float[2, L, 2] y)
      <float[2, 2] w = {1, 2, 3, 4}, float[2, 2] u = {2, 0, -1, 1}, float zero = {0}, float fill = {-3e38}> {
    q = MatMul(x, w)
    k = MatMul(x, u)
    v = MatMul(x, u)
    keys = Transpose<perm = [0, 2, 1]>(k)
    scores = MatMul(q, keys)
    biased = Add(scores, bias)
    padding = Less(mask, zero)
    logits = Where(padding, fill, biased)
    p = Softmax<axis = -1>(logits)
    y = MatMul(p, v) })";
  // The second sequence is wholly masked.
  const Tensor mask = Tensor::of({2, 1, 3}, std::vector<float>{1, 1, -1, -1, -1, -1});
  std::vector<Value> inputs = {wavy({2, 3, 2}), wavy({2, 3, 2}, 1), wavy({3, 3}, 2), mask};
  const auto is_found = [&](const std::string& from, const std::string& to) {
    return has(simplified(with(attention, from, to), inputs), "Attention");
  };
  CHECK(is_found("fill, biased", "biased, fill"));
  CHECK(is_found("fill, biased", "fill, scores"));
  CHECK(is_found("Where(padding, fill, biased)", "Add(biased, mask)"));
  CHECK_FALSE(is_found("-3e38", "-1e4"));
  CHECK_FALSE(is_found("2] y)", "2] y, float[2, L, L] biased)"));

  // The NaNs are in a hidden token.
  inputs[1].tensor.values<float>()[4] = NAN;
  CHECK_FALSE(is_found("k = MatMul(x", "k = MatMul(z"));
  inputs[0].tensor.values<float>()[4] = NAN;
  CHECK(is_found("fill, biased", "fill, biased"));
}

TEST_CASE("a scale folds into weights only where it is per channel and the product has no other reader") {
  const std::string layer = R"(g (float[1, 2, 2, 2] x) => (float[1, 2, 2, 2] y)
      <float[2, 2, 1, 1] w = {1, 2, 3, 4}, float[2] b = {5, 6}, float[2, 1, 1] scale = {2, -3}, float[2, 1, 1] shift = {7, 8}> {
    c = Conv(x, w, b)
    scaled = Mul(c, scale)
    y = Sub(scaled, shift) })";
  const std::vector<Value> inputs = {wavy({1, 2, 2, 2})};
  CHECK(simplified(layer, inputs) == "Conv Add");
  CHECK(simplified(with(layer, "Conv(", "ConvTranspose("), inputs) == "Conv Add");
  CHECK(has(simplified(with(layer, "float[2, 1, 1] scale", "float[2] scale"), inputs), "Mul"));
  CHECK(has(simplified(with(layer, "{2, -3}", "{2, 3e38}"), inputs), "Mul"));
  CHECK(has(simplified(with(layer, "2] y)", "2] y, float[1, 2, 2, 2] c)"), inputs), "Mul"));
  CHECK(has(simplified(with(layer, "Sub(scaled, shift)", "Sub(shift, scaled)"), inputs), "Sub"));
}

TEST_CASE("a normalisation or a softmax of weights is folded") {
  const std::string model =
      R"(g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 5, 3}, float[2] scale = {2, -3}> {
    table = LayerNormalization(w, scale)
    y = Add(x, table) })";
  CHECK(simplified(model, {wavy({2, 2})}) == "Add");
  CHECK(simplified(with(model, "LayerNormalization(w, scale)", "Softmax(w)"), {wavy({2, 2})}) == "Add");
}

TEST_CASE("only zeros around the image fold into a convolution") {
  const std::string padded = R"(g (float[1, 1, H, W] x) => (float[1, 1, ?, ?] y)
      <float[1, 1, 2, 2] w = {1, 2, 3, 4}, int64[8] pads = {0, 0, 1, 2, 0, 0, 0, 1}, float fill = {0}> {
    wide = Pad(x, pads, fill)
    y = Conv<strides = [2, 1]>(wide, w) })";
  const std::vector<Value> inputs = {wavy({1, 1, 4, 3})};
  CHECK(simplified(padded, inputs) == "Conv");
  CHECK(simplified(with(padded, "fill = {0}", "fill = {1}"), inputs) == "Pad Conv");
  CHECK(simplified(with(padded, "{0, 0, 1, 2,", "{1, 0, 1, 2,"), inputs) == "Pad Conv");
  CHECK(has(simplified(with(padded, "Conv<strides = [2, 1]>(wide, w)", "MaxPool<kernel_shape = [2, 2]>(wide)"), inputs),
            "Pad"));
}
