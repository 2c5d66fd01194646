#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <map>

#include "runtime/passes/simplify/simplify.hpp"
#include "tests/support/traced.hpp"

namespace jumar::testing {
namespace {

/// The primitives that remain of `body`. Its constants are written as float64, and cast to the type of x.
std::string simplified_as(DType dtype, const std::string& body) {
  const std::map<DType, std::string> names = {
      {DType::F16, "float16"}, {DType::BF16, "bfloat16"}, {DType::F32, "float"}, {DType::F64, "double"}};
  const std::string& type = names.at(dtype);
  const std::string text =
      "g (" + type + R"([3, 3] x) => (y) <double root_ = {1.4142135623730951}, double one_ = {1}, double half_ = {0.5},
      double two_ = {2}, double epsilon_ = {0.125}, double far_ = {1.43}> {
    root = CastLike(root_, x) one = CastLike(one_, x) half = CastLike(half_, x) two = CastLike(two_, x)
    epsilon = CastLike(epsilon_, x) far = CastLike(far_, x) )" +
      body + " }";
  const Traced traced(graph_text(text, 17), {Tensor::zeros(dtype, {3, 3})});
  return primitives(simplify(traced.slice.graph, traced.context));
}

TEST_CASE("composites are found in every float type") {
  const DType dtype = GENERATE(DType::F16, DType::BF16, DType::F32, DType::F64);
  CAPTURE(name_of(dtype));
  const std::string gate = " curve = Erf(scaled) gate = Add(curve, one) product = Mul(x, gate) y = Mul(product, half)";
  CHECK(simplified_as(dtype, "scaled = Div(x, root)" + gate) == "Gelu");
  CHECK(simplified_as(dtype, "scaled = Div(x, far)" + gate) == "Div Erf Add Mul Mul");
  CHECK(simplified_as(dtype, R"(mean = ReduceMean<axes = [-1]>(x) deviation = Sub(x, mean) square = Pow(deviation, two)
      variance = ReduceMean<axes = [-1]>(square) padded = Add(variance, epsilon) spread = Sqrt(padded)
      y = Div(deviation, spread))") == "Normalize");
}

TEST_CASE("16-bit attention is found around a softmax in F32") {
  CHECK(simplified_as(DType::F16, R"(keys = Transpose(x) scores = MatMul(x, keys) wide = Cast<to = 1>(scores)
      weights = Softmax(wide) narrow = Cast<to = 10>(weights) y = MatMul(narrow, x))") == "Attention");
}

}  // namespace
}  // namespace jumar::testing
