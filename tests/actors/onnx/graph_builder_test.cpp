#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <jumar/graph_builder.hpp>
#include <jumar/session.hpp>

namespace jumar {
namespace {

using Catch::Matchers::ContainsSubstring;

Outputs run(const Model& model, Inputs inputs) { return Session().add("g", model).run(std::move(inputs)); }

TEST_CASE("a built graph runs, and so does its file") {
  GraphBuilder graph("affine");
  const auto x = graph.input("x", DType::F32, {"batch", 2});
  const auto w = graph.constant(Tensor::of<float>({2, 2}, {1, 2, 3, 4}));
  const auto product = graph.add("Gemm", {x, w}, {{"transB", 1}, {"alpha", 2.0F}});
  const auto halves =
      graph.add({.op_type = "Split", .inputs = {product}, .attributes = {{"axis", 1}}, .outputs = 2, .name = "halve"});
  graph.output(halves[1], "right");
  graph.output(halves[0]);

  const std::string bytes = graph.serialize();
  for (const Model& model : {graph.build(), Model::from_bytes(std::as_bytes(std::span(bytes)))}) {
    CHECK(model.inputs()[0].describe() == "float32[batch,2]");
    CHECK(model.outputs()[0].name == "right");
    CHECK(model.nodes()[1].name == "halve");
    const Outputs outputs = run(model, {Tensor::of<float>({1, 2}, {1, 10})});
    CHECK(outputs[0].tensor == Tensor::of<float>({1, 1}, {86}));
    CHECK(outputs[1].tensor == Tensor::of<float>({1, 1}, {42}));
  }
}

TEST_CASE("a built loop reads its graph's values, and an input has a default") {
  GraphBuilder graph;
  const auto trips = graph.input("trips", DType::I64, {});
  const auto factor = graph.input("factor", DType::F32, {});
  graph.constant(Tensor::of<float>({}, {2}), factor);
  GraphBuilder body = graph.subgraph();
  body.input("trip", DType::I64, {});
  body.output(body.input("go", DType::Bool, {}));
  body.output(body.add("Mul", {body.input("power", DType::F32, {}), factor}));
  const auto one = graph.constant(Tensor::of<float>({}, {1}));
  graph.output(graph.add({.op_type = "Loop", .inputs = {trips, "", one}, .bodies = {{"body", &body}}})[0]);

  const Tensor five = Tensor::of<int64_t>({}, {5});
  CHECK(run(graph.build(), {{"trips", five}})[0].tensor == Tensor::of<float>({}, {32}));
  CHECK(run(graph.build(), {five, Tensor::of<float>({}, {3})})[0].tensor == Tensor::of<float>({}, {243}));
}

TEST_CASE("a built graph has the meaning of its opset, and is checked") {
  GraphBuilder graph;
  graph.output(graph.add("Unsqueeze", {graph.input("x", DType::F32, {1})}, {{"axes", Dims{0}}}));
  const Tensor x = Tensor::of<float>({1}, {1});
  CHECK_THROWS_WITH(run(graph.build(), {x}), ContainsSubstring("axes"));
  graph.import_opset("", 11);
  CHECK(run(graph.build(), {x})[0].tensor.shape() == Dims{1, 1});

  const GraphBuilder stranger;
  CHECK_THROWS_WITH(graph.add({.op_type = "If", .bodies = {{"then_branch", &stranger}}}),
                    ContainsSubstring("subgraph()"));
  graph.add("Neg", {"nowhere"});
  CHECK_THROWS_WITH(graph.build(), ContainsSubstring("'nowhere'"));
}

}  // namespace
}  // namespace jumar
