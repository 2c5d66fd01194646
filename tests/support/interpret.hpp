#pragma once

#include <functional>

#include "runtime/ir/graph.hpp"

namespace jumar::testing {

using RunNode = std::function<std::vector<Tensor>(const Node& node, const std::vector<Tensor>& operands)>;

/// The outputs of a graph whose nodes `run` computes, one at a time.
inline std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs, const RunNode& run) {
  std::vector<Tensor> values(graph.values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (graph.values[i].constant) values[i] = graph.values[i].constant->tensor();
  }
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i]] = inputs[i];
  const auto pick = [&](const std::vector<ValueId>& ids) {
    std::vector<Tensor> picked;
    for (const ValueId id : ids) picked.push_back(values[id]);
    return picked;
  };
  for (const Node& node : graph.nodes) {
    const std::vector<Tensor> results = run(node, pick(node.inputs));
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
  }
  return pick(graph.outputs);
}

}  // namespace jumar::testing
