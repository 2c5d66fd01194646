#include "runtime/onnx/load/residence.hpp"

#include <algorithm>
#include <unordered_set>

#include "runtime/onnx/load/import.hpp"

namespace jumar::frontend {
namespace {

using onnx::AttributeProto;

bool takes_rows(const onnx::NodeProto& node, int input) {
  if (node.op_type() == "EmbedLayerNormalization") return true;
  const auto is_later_axis = [](const AttributeProto& attribute) {
    return attribute.name() == "axis" && attribute.i() != 0;
  };
  return input == 0 && is_standard(node, "Gather") && std::ranges::none_of(node.attribute(), is_later_axis);
}

using Names = std::unordered_set<std::string_view>;

/// Adds the values that `graph` or one of its bodies gathers rows from.
void collect_tables(const onnx::GraphProto& graph, Names& tables) {
  for (const onnx::NodeProto& node : graph.node()) {
    for (int i = 0; i < node.input_size(); ++i) {
      if (takes_rows(node, i)) tables.insert(node.input(i));
    }
    for (const AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) collect_tables(attribute.g(), tables);
    }
  }
}

}  // namespace

std::vector<Residence> residences_of(const onnx::GraphProto& graph, bool defer_weights) {
  std::vector<Residence> residences(graph.initializer_size(), Residence::Memory);
  if (!defer_weights || residences.empty()) return residences;
  // The plan cache supplies packed weights. It does not hold embedding tables, which a plan reads as they are.
  Names tables;
  collect_tables(graph, tables);
  for (int i = 0; i < graph.initializer_size(); ++i) {
    if (!tables.contains(graph.initializer(i).name())) residences[i] = Residence::File;
  }
  return residences;
}

}  // namespace jumar::frontend
