#include <catch2/catch_test_macros.hpp>

#include "tests/runtime/plan/compiling.hpp"

namespace jumar::testing {
namespace {

/// Each primitive but the casts, with the type that it gives.
std::string typed(Compiler& compiler, const std::string& body, DType dtype = DType::F32) {
  const std::string type = dtype == DType::F32 ? "float[4, 4]" : "float16[4, 4]";
  const std::string text = "g (" + type + " x) => (" + type + " y) { [product] p = MatMul(x, x) " + body + " }";
  const Graph graph = compiler.prepare(text, {Tensor::zeros(dtype, {4, 4})}).traced.graph;
  CHECK(graph.type(graph.outputs[0]).dtype == dtype);
  std::string result;
  for (const Node& node : graph.nodes) {
    if (node.as<Cast>() || node.as<Reshape>()) continue;
    result +=
        (result.empty() ? "" : " ") + name_of(node.op) + std::to_string(bits_of(graph.type(node.outputs[0]).dtype));
  }
  return result;
}

TEST_CASE("fp16 narrows matrix work and what follows, but not sums or what may overflow") {
  Compiler npu("910b2");
  npu.options.precision = "fp16";
  CHECK(typed(npu, "y = Relu(p)") == "MatMul16 Relu16");
  CHECK(typed(npu, "s = ReduceSum(p) y = Div(p, s)") == "MatMul16 ReduceSum32 Div32");
  CHECK(typed(npu, "y = Exp(p)") == "MatMul16 Exp32");
  CHECK(typed(npu, "y = Mul(p, p)") == "MatMul16 Mul32");
  CHECK(typed(npu, "c = Constant<value = float {3}>() y = Add(p, c)") == "MatMul16 Add16");
  CHECK(typed(npu, "c = Constant<value = float {-3e38}>() y = Add(p, c)") == "MatMul16 Add32");
  CHECK(typed(npu, "c = Constant<value = float {1e-12}>() y = Max(p, c)") == "MatMul16 Max32");
}

TEST_CASE("a pinned node stays in fp32") {
  Compiler npu("910b2");
  npu.options = {.precision = "fp16", .nodes = {{"product", {.fp32 = true}}}};
  CHECK(typed(npu, "y = MatMul(p, x)") == "MatMul32 MatMul16");
}

TEST_CASE("fp32 widens a 16-bit model") {
  Compiler host;
  host.options.precision = "fp32";
  CHECK(typed(host, "y = Relu(p)", DType::F16) == "MatMul32 Relu32");
}

}  // namespace
}  // namespace jumar::testing
