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

TEST_CASE("a 16-bit model computes in fp32 on the host, and on an NPU if that is asked for") {
  Compiler host;
  CHECK(typed(host, "y = Relu(p)", DType::F16) == "MatMul32 Relu32");
  Compiler npu("910b2");
  CHECK(typed(npu, "y = Relu(p)", DType::F16) == "MatMul16 Relu16");
  npu.options.precision = "fp32";
  CHECK(typed(npu, "y = Relu(p)", DType::F16) == "MatMul32 Relu32");
}

TEST_CASE("on an NPU, a 16-bit model's sums and squares stay in fp32 until matrix work reads them") {
  Compiler npu("910b2");
  CHECK(typed(npu, "s = Mul(p, p) t = ReduceSum(s) y = Div(p, t)", DType::F16) == "MatMul16 Mul32 ReduceSum32 Div32");
  CHECK(typed(npu, "s = Mul(p, p) r = Sqrt(s) q = MatMul(r, x) y = Relu(q)", DType::F16) ==
        "MatMul16 Mul32 Sqrt32 MatMul16 Relu16");
  CHECK(typed(npu, "s = Mul(p, p) c = Cast<to = 1>(s) h = Cast<to = 10>(c) y = Relu(h)", DType::F16) ==
        "MatMul16 Mul32 Relu16");
  CHECK(typed(npu, "y = Exp(p)", DType::F16) == "MatMul16 Exp16");
}

TEST_CASE("the host moves 16-bit data without widening it") {
  Compiler host;
  const auto moved_types = [&](const std::string& text, const std::vector<Value>& inputs) {
    const Graph graph = host.prepare(text, inputs).traced.graph;
    std::vector<DType> types;
    for (const Node& node : graph.nodes) {
      if (node.as<Concat>() || node.as<Gather>()) types.push_back(graph.type(node.outputs[0]).dtype);
    }
    return types;
  };
  const Tensor rows = Tensor::zeros(DType::F16, {4, 4});
  CHECK(moved_types(R"(g (float16[4, 4] past, float16[4, 4] x) => (float16[8, 4] present, float16[8, 4] y) {
      key = MatMul(x, x) present = Concat<axis = 0>(past, key) y = MatMul(present, x) })",
                    {rows, rows}) == std::vector{DType::F16});
  CHECK(moved_types(R"(g (int64[2] ids) => (float16[2] y) <float16[3] table = {15360, 16384, 16896}> {
      rows = Gather(table, ids) y = Relu(rows) })",
                    {Tensor::zeros(DType::I64, {2})}) == std::vector{DType::F16});
}

}  // namespace
}  // namespace jumar::testing
