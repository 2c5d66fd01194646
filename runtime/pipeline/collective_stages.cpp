#include <algorithm>

#include "messages/values/fail.hpp"
#include "runtime/pipeline/lifetimes.hpp"
#include "runtime/slice/region.hpp"

namespace jumar {

using frontend::kAbsent;
using frontend::SourceGraph;
using frontend::SourceNode;

namespace {

/// A graph that holds only this collective.
SourcePtr graph_of(const SourceNode& collective) {
  constexpr int kResult = 0;
  constexpr int kOperand = 1;
  auto graph = std::make_shared<SourceGraph>();
  graph->values = {{"result"}, {"operand"}};
  if (!collective.inputs.empty()) graph->inputs = {kOperand};
  graph->outputs = {kResult};
  graph->nodes.push_back({collective.op, graph->inputs, graph->outputs});
  return graph;
}

}  // namespace

bool has_collectives(const SourceGraph& graph) { return std::ranges::any_of(graph.nodes, is_collective); }

CollectiveStages split_at_collectives(const SourcePtr& model) {
  const Lifetimes lifetimes(*model, std::vector<bool>(model->values.size()));
  CollectiveStages split;
  std::vector<int> inputs = model->inputs;
  int from = 0;
  for (int place = 0; place < lifetimes.end(); ++place) {
    const SourceNode& node = model->nodes[place];
    if (!is_collective(node)) continue;
    if (node.inputs.size() > 1 || node.outputs.size() != 1 || node.outputs[0] == kAbsent ||
        std::ranges::count(node.inputs, kAbsent) > 0) {
      fail(ErrorCode::InvalidModel, "node '{}': a collective has at most one input, and one output", node.op->name);
    }
    std::vector<int> outputs = lifetimes.crossing(from, inputs, place);
    if (!node.inputs.empty() && std::ranges::count(outputs, node.inputs[0]) == 0) outputs.push_back(node.inputs[0]);
    split.stages.push_back(lifetimes.stage(from, place, inputs, outputs));
    const auto operand = node.inputs.empty() ? -1 : std::ranges::find(outputs, node.inputs[0]) - outputs.begin();
    split.collectives.push_back({region_of(graph_of(node)), static_cast<int>(operand)});
    inputs = std::move(outputs);
    inputs.push_back(node.outputs[0]);
    from = place + 1;
  }
  split.stages.push_back(from == 0 ? model : lifetimes.stage(from, lifetimes.end(), inputs, model->outputs));
  return split;
}

}  // namespace jumar
