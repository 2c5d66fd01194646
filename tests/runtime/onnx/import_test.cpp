#include "runtime/onnx/load/function.hpp"
#include "runtime/onnx/load/limits.hpp"
#include "tests/runtime/onnx/models.hpp"

namespace jumar::testing {
namespace {

using frontend::SourceGraph;

void expect_refusal(const std::string& graph, ErrorCode code, const std::vector<std::string>& phrases) {
  expect_error([&] { load(graph); }, code, phrases);
}

std::string function(const std::string& text) {
  return "<domain: \"local\", opset_import: [\"\": 21, \"local\": 1]> " + text + "\n";
}

std::string nested_ifs(int depth) {
  std::string opening;
  std::string closing;
  for (int i = 0; i < depth; ++i) {
    opening += "y = If(c) <else_branch = e () => (float y) { y = Neg(x) }, then_branch = t () => (float y) { ";
    closing += " }>";
  }
  return "g (bool c, float x) => (float y) { " + opening + "y = Abs(x)" + closing + " }";
}

/// Function i calls function i - 1 `calls` times.
std::string call_tree(int depth, int calls) {
  std::string text = "g (float x) => (float y) { y = local.f" + std::to_string(depth) + "(x) }\n";
  text += function("f0 (v0) => (y) { y = Neg(v0) }");
  for (int i = 1; i <= depth; ++i) {
    std::string body;
    for (int call = 0; call < calls; ++call) {
      body +=
          "v" + std::to_string(call + 1) + " = local.f" + std::to_string(i - 1) + "(v" + std::to_string(call) + ") ";
    }
    text += function("f" + std::to_string(i) + " (v0) => (v" + std::to_string(calls) + ") { " + body + "}");
  }
  return text;
}

TEST_CASE("a model describes its interface and metadata") {
  const Model model = Model::from_text(R"(
    <ir_version: 10, opset_import: ["ai.onnx": 18], producer_name: "maker", metadata_props: ["key": "value"]>
    net (float[batch, 3, ?] x, int64[batch, length] ids, float[2] w = {1, 2}, seq(float[]) list, float[] any)
        => (float[batch, 3, ?] y) { y = Relu(x) })");
  std::vector<std::string> types;
  for (const ValueInfo& input : model.inputs()) types.push_back(input.describe() + (input.has_default ? "=" : ""));
  CHECK(types == std::vector<std::string>{"float32[batch,3,?]", "int64[batch,length]",
                                          "float32[2]=", "sequence of float32", "float32"});
  CHECK(model.outputs().at(0).name == "y");
  CHECK(model.symbols() == std::vector<std::string>{"batch", "length"});
  CHECK(model.metadata().graph_name == "net");
  CHECK(model.metadata().producer_name == "maker");
  CHECK(model.metadata().opsets.at("") == 18);
  CHECK(model.metadata().properties.at("key") == "value");
}

TEST_CASE("nodes are sorted, with what their bodies capture") {
  const Model model = load(R"(g (bool c, float x) => (float y) {
    [choose] y = If(c) <then_branch = t () => (float r) { r = Add(b, k) }, else_branch = e () => (float x) {}>
    [second] b = Neg(a)
    k = Constant <value_float = 2.0> ()
    a = Abs(x)
  })");
  const std::vector<NodeInfo> nodes = model.nodes();
  REQUIRE(nodes.size() == 3);
  CHECK(nodes[0].name == "Abs_3");
  CHECK(nodes[1].name == "second");
  CHECK(nodes[2].inputs == std::vector<std::string>{"c", "x", "b"});

  CHECK(model.with_outputs({"a", "k"}).outputs().size() == 2);
  expect_error([&] { model.with_outputs({"r"}); }, ErrorCode::NotFound, {"'r'"});
}

TEST_CASE("a body captures an input with a default, since a request may override it") {
  const Model model = load(R"(g (bool c, float w = {1}) => (float y) {
    y = If(c) <then_branch = t () => (float r) { r = Neg(w) }, else_branch = e () => (float r) { r = Abs(w) }>
  })");
  CHECK(model.nodes().at(0).inputs == std::vector<std::string>{"c", "w", "w"});
}

TEST_CASE("a graph that breaks the rules is refused by name") {
  using enum ErrorCode;
  expect_refusal("g (float x) => (float y) { [p] y = Add(x, z) [q] z = Neg(y) }", InvalidModel, {"cycle", "'p'"});
  expect_refusal("g (float x) => (float y) { [p] y = Neg(y) }", InvalidModel, {"cycle"});
  expect_refusal("g (float x) => (float y) { [p] y = Neg(z) }", InvalidModel, {"'p'", "'z'"});
  expect_refusal("g (float x) => (float y) { y = Neg(x) y = Abs(x) }", InvalidModel, {"'y'", "two sources"});
  expect_refusal("g (float x) => (float y) { x = Neg(x) }", InvalidModel, {"'x'", "two sources"});
  expect_refusal("g (float x) => (float y) {}", InvalidModel, {"'y'"});
  expect_refusal("g () => (float y) { y = Constant <value_int = 1, value_float = 1.0> () }", InvalidModel,
                 {"Constant"});
  expect_refusal("g () => (float[3] w) <float[3] w = {1, 2}> {}", InvalidModel, {"'w'", "needs 3 values"});
  expect_refusal("g () => (int8[1] w) <int8[1] w = {300}> {}", InvalidModel, {"'w'", "300 does not fit in int8"});
  expect_refusal("g (float x) => (float y) { y = Elu <alpha = 1.0, alpha = 2.0> (x) }", InvalidModel, {"twice"});
  expect_refusal("g (float x) => (float y) { y = ", InvalidModel, {"not ONNX text"});
  expect_error([] { Model::from_text(with_header("g (float x) => (float x) {}", 29)); }, Unsupported, {"29", "28"});
}

TEST_CASE("one refusal lists every unsupported operator, wherever it stands") {
  const std::string graph = R"(g (bool c, float x) => (float y) {
    [one] a = Warp(x)
    [two] b = Warp(a)
    [young] d = Swish(b)
    [call] e = local.f(d)
    y = If(c) <then_branch = t () => (float r) { [inner] r = com.acme.Bend(e) }, else_branch = e () => (float e) {}>
  })" + function("f (x) => (y) { [deep] y = Twist(x) }");
  expect_refusal(graph, ErrorCode::Unsupported,
                 {"Warp of opset 21, in nodes 'one', 'two'", "Swish of opset 21, in node 'young'",
                  "com.acme.Bend, in node 'inner'", "Twist of opset 21, in node 'f/deep'"});
}

TEST_CASE("a function's body is bound to each call's attributes and inputs") {
  const Model model =
      load(R"(g (float x) => (float c) {
    a = local.f <gain = 3.0> (x)
    b = local.f(a, x)
    c = local.f <gain = 3.0> (b)
  })" + function(
               "f <gain: float = 2.0> (x, top) => (y) { e = Elu <alpha: float = @gain> (x) y = Clip(e, \"\", top) }"));
  const auto body = [&](int node) -> const SourceGraph& {
    return *model.state().graph->nodes[node].op->function->body;
  };
  CHECK(std::get<float>(body(0).nodes[0].op->attributes.at("alpha")) == 3);
  CHECK(std::get<float>(body(1).nodes[0].op->attributes.at("alpha")) == 2);
  CHECK(body(0).nodes[1].inputs[2] == frontend::kAbsent);
  CHECK(body(1).nodes[1].inputs[2] == body(1).inputs[1]);
  CHECK(&body(0) == &body(2));
}

TEST_CASE("a graph attribute reads the caller's value, not the function's of the same name") {
  const Model model =
      load(R"(g (bool c, float x, float k) => (float y) {
    y = local.f <branch = t () => (r) { r = Abs(x) }> (c, k)
  })" + function(
               "f <branch> (c, x) => (y) { y = If(c) <then_branch: graph = @branch, else_branch = e () => (x) {}> }"));
  CHECK(model.nodes()[0].inputs == std::vector<std::string>{"c", "k", "x"});
  const SourceGraph& body = *model.state().graph->nodes[0].op->function->body;
  CHECK(body.nodes[0].captures.at("else_branch") == std::vector{body.inputs[1]});
  CHECK(body.nodes[0].captures.at("then_branch") == std::vector{body.inputs[2]});
}

TEST_CASE("a call that does not fit its function is refused") {
  const std::string f = function("f (x) => (y) { y = Neg(x) }");
  using enum ErrorCode;
  expect_refusal("g (float x) => (float y) { y = local.f <k = 1> (x) }" + f, InvalidModel, {"attribute 'k'"});
  expect_refusal("g (float x) => (float y) { y = local.f(x, x) }" + f, InvalidModel, {"only 1 inputs"});
  expect_refusal("g (int64 x) => (float[N] y) { y = HannWindow <k = 1> (x) }", InvalidModel, {"attribute: k"});
  expect_refusal("g (float x) => (float y) { y = local.f(x) }" + function("f (x) => (y) { y = local.f(x) }"),
                 InvalidModel, {"calls itself"});
}

TEST_CASE("nesting is accepted up to its limit") {
  using frontend::kMaxNesting;
  CHECK_NOTHROW(load(nested_ifs(kMaxNesting)));
  expect_refusal(nested_ifs(kMaxNesting + 1), ErrorCode::LimitExceeded, {"nest more than 64"});
  expect_refusal(nested_ifs(100'000), ErrorCode::LimitExceeded, {"nest more than 64"});
  CHECK_NOTHROW(load(call_tree(kMaxNesting - 1, 1)));
  expect_refusal(call_tree(kMaxNesting, 1), ErrorCode::LimitExceeded, {"nest more than 64"});
}

TEST_CASE("functions that would expand past the limit are refused without being expanded") {
  CHECK_NOTHROW(load(call_tree(18, 2)));
  expect_refusal(call_tree(60, 2), ErrorCode::LimitExceeded, {"1000000 nodes"});
}

TEST_CASE("ranks and sizes past their limits are refused") {
  std::string ones = "1";
  for (int axis = 1; axis < kMaxRank; ++axis) ones += ",1";
  CHECK_NOTHROW(load("g (float[" + ones + "] x) => (x) {}"));
  using enum ErrorCode;
  expect_refusal("g (float[" + ones + ",1] x) => (x) {}", LimitExceeded, {"'x'", "rank of 33"});
  expect_refusal("g () => (w) <float[4294967296, 4294967296] w = {1}> {}", LimitExceeded, {"'w'"});
  expect_refusal("g () => (w) <float[1000000000] w = {1}> {}", InvalidModel, {"'w'", "but has 1"});
}

}  // namespace
}  // namespace jumar::testing
