#include "runtime/pipeline/unrounded.hpp"

#include <algorithm>

#include "runtime/onnx/registry.hpp"
#include "runtime/slice/widening.hpp"

// A stage travels to its node as an ONNX model, so the change of type is written as Cast nodes.

namespace jumar {
namespace {

using frontend::SourceGraph;
using frontend::SourceNode;

/// All of a graph's standard nodes must have one opset.
int standard_opset(const SourceGraph& graph) {
  const auto is_standard = [](const SourceNode& node) { return node.op->domain.empty(); };
  const auto found = std::ranges::find_if(graph.nodes, is_standard);
  return found == graph.nodes.end() ? frontend::kNewestOpset : found->op->opset;
}

SourceNode cast_node(const SourceGraph& graph, int from, int to, DType dtype) {
  frontend::SourceOperator op{
      .op_type = "Cast", .name = graph.values[to].name + "/cast", .opset = standard_opset(graph)};
  op.definition = frontend::builtin_operators().table().at("Cast");
  if (op.opset >= 6) {
    op.attributes["to"] = static_cast<int64_t>(dtype);
  } else {
    op.attributes["to"] = std::string(is_half(dtype) ? "FLOAT16" : "FLOAT");  // the first opsets name the type
  }
  if (is_half(dtype)) op.attributes[kKeepsUnrounded] = int64_t{1};
  return {std::make_shared<const frontend::SourceOperator>(std::move(op)), {from}, {to}};
}

int add_wide_copy(SourceGraph& graph, int value) {
  graph.values.push_back({.name = graph.values[value].name + "/unrounded"});
  return static_cast<int>(graph.values.size()) - 1;
}

}  // namespace

SourcePtr with_unrounded_edges(const SourcePtr& stage, std::span<const DType> inputs, std::span<const DType> outputs) {
  if (std::ranges::none_of(inputs, is_half) && std::ranges::none_of(outputs, is_half)) return stage;
  auto graph = std::make_shared<SourceGraph>(*stage);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_half(inputs[i])) continue;
    const int wide = add_wide_copy(*graph, graph->inputs[i]);
    graph->nodes.insert(graph->nodes.begin(), cast_node(*graph, wide, graph->inputs[i], inputs[i]));
    graph->inputs[i] = wide;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_half(outputs[i])) continue;
    const int wide = add_wide_copy(*graph, graph->outputs[i]);
    graph->nodes.push_back(cast_node(*graph, graph->outputs[i], wide, DType::F32));
    graph->outputs[i] = wide;
  }
  return graph;
}

}  // namespace jumar
