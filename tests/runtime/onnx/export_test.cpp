#include "runtime/onnx/export/export.hpp"

#include <jumar/graph_builder.hpp>

#include "runtime/onnx/load/function.hpp"
#include "tests/runtime/onnx/models.hpp"
#include "tests/support/traced.hpp"

namespace jumar::testing {
namespace {

using namespace frontend;

Model round_trip(const Model& model) {
  const Exported exported = export_graph(*model.state().graph);
  return import_graph(bytes_of(exported.bytes), exported.weights, {});
}

TEST_CASE("an exported graph lowers as the original does") {
  const Model model = load(R"(g (float[2, 3] x, int64[2] labels) => (y, x, k, y) <float k = {2}, bool yes = {1}> {
    [call] a = local.f <gain = 3.0> (x)
    b = If(yes) <then_branch = t () => (r) { x2 = local.f(a) r = Mul(x2, k) }, else_branch = e () => (x) {}>
    [loss] y = SoftmaxCrossEntropyLoss <reduction = "none"> (b, labels, "")
  } <domain: "local", opset_import: ["": 18]> f <gain: float = 2.0> (x) => (y) {
    one = Constant <value_float = 1.0> ()
    e = Elu <alpha: float = @gain> (x)
    y = Clip(e, "", one)
  })");
  const Model copy = round_trip(model);
  const std::vector<Value> inputs = {wavy({2, 3}), integers({0, 2})};
  CHECK(to_string(Traced(copy, inputs).slice.graph) == to_string(Traced(model, inputs).slice.graph));
  CHECK(copy.inputs()[0].describe() == "float32[2,3]");
  CHECK(copy.outputs()[2].name == "k");
  CHECK(copy.nodes()[0].name == "call");
  CHECK(copy.nodes()[0].op_type == "f");
}

TEST_CASE("a standard function keeps its graph attribute and what that captures") {
  const Model copy = round_trip(load(R"(g (seq(float[N]) list, float[N] x) => (y) {
    y = SequenceMap(list) <body = b (float[N] item) => (float[N] sum) { sum = Add(item, x) }>
  })"));
  CHECK(copy.nodes()[0].inputs == std::vector<std::string>{"list", "x"});
  CHECK(copy.state().graph->nodes[0].op->function->stated.captures.at("body") == std::vector{1});
}

TEST_CASE("large constants travel beside an export, once each") {
  GraphBuilder graph;
  graph.output(graph.add("Add", {graph.constant(wavy({300}), "a"), graph.constant(wavy({300}), "b")}));
  const Exported exported = export_graph(*graph.build().state().graph);
  REQUIRE(exported.weights.size() == 1);
  CHECK(exported.bytes.size() < 1200);
  CHECK(constant_named(import_graph(bytes_of(exported.bytes), exported.weights, {}), "b") == exported.weights[0]);
  expect_error([&] { import_graph(bytes_of(exported.bytes), {}, {}); }, ErrorCode::NotFound, {"'a'"});
}

}  // namespace
}  // namespace jumar::testing
