#include "runtime/ir/graph.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "messages/plan/op_traits.hpp"

namespace jumar {
namespace {

std::string value_list(const Graph& graph, const std::vector<ValueId>& values, bool with_types) {
  std::string text;
  for (const ValueId value : values) {
    const bool constant = graph.values[value].constant != nullptr;
    text += fmt::format("{}{}{}", text.empty() ? "" : ", ", constant ? '$' : '%', value);
    if (with_types || constant) text += ':' + graph.type(value).describe();
  }
  return text;
}

}  // namespace

std::vector<std::vector<int>> consumers_of(const Graph& graph) {
  std::vector<std::vector<int>> consumers(graph.values.size());
  for (int index = 0; index < graph.nodes.size(); ++index) {
    for (const ValueId input : graph.nodes[index].inputs) consumers[input].push_back(index);
  }
  for (const ValueId output : graph.outputs) consumers[output].push_back(kGraphOutput);
  return consumers;
}

Kernel kernel_of(const Graph& graph, const Node& node) {
  Kernel kernel{node.op};
  for (const ValueId input : node.inputs) kernel.inputs.push_back(graph.type(input));
  for (const ValueId output : node.outputs) kernel.outputs.push_back(graph.type(output));
  return kernel;
}

Graph prune(Graph graph) {
  std::vector<bool> needed(graph.values.size());
  std::vector<bool> kept(graph.nodes.size());
  for (const ValueId output : graph.outputs) needed[output] = true;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    const bool is_read = std::ranges::any_of(node.outputs, [&](ValueId value) { return needed[value]; });
    kept[index] = is_read || has_trait(node.op, Trait::HasEffect);
    if (!kept[index]) continue;
    for (const ValueId input : node.inputs) needed[input] = true;
  }

  Graph result{.origins = graph.origins};
  result.nodes.reserve(std::ranges::count(kept, true));
  result.values.reserve(graph.values.size());
  std::vector<ValueId> renamed(graph.values.size(), -1);
  auto rename = [&](std::vector<ValueId>& values, int producer) {
    for (ValueId& value : values) {
      if (renamed[value] < 0) {
        renamed[value] = static_cast<ValueId>(result.values.size());
        result.values.push_back(std::move(graph.values[value]));
        result.values.back().producer = producer;
      }
      value = renamed[value];
    }
  };
  rename(graph.inputs, -1);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    if (!kept[index]) continue;
    Node& node = graph.nodes[index];
    rename(node.inputs, -1);
    rename(node.outputs, static_cast<int>(result.nodes.size()));
    result.nodes.push_back(std::move(node));
  }
  rename(graph.outputs, -1);
  result.inputs = std::move(graph.inputs);
  result.outputs = std::move(graph.outputs);
  return result;
}

std::string to_string(const Graph& graph) {
  std::string text = fmt::format("inputs {}\n", value_list(graph, graph.inputs, true));
  for (const Node& node : graph.nodes) {
    text += fmt::format("{} = {}({})\n", value_list(graph, node.outputs, true), name_of(node.op),
                        value_list(graph, node.inputs, false));
    if (node.body) text += fmt::format("{{\n{}}}\n", to_string(*node.body));
  }
  return text + fmt::format("outputs {}\n", value_list(graph, graph.outputs, false));
}

}  // namespace jumar
