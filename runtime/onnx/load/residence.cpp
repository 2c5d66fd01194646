#include "runtime/onnx/load/residence.hpp"

#include <algorithm>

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

struct Uses {
  bool by_rows = false;
  bool whole = false;
};
using UsesByName = std::unordered_map<std::string_view, Uses>;

/// Notes how `graph` and its bodies read the values that `uses` lists.
void note_uses(const onnx::GraphProto& graph, UsesByName& uses) {
  for (const onnx::NodeProto& node : graph.node()) {
    for (int i = 0; i < node.input_size(); ++i) {
      const auto found = uses.find(node.input(i));
      if (found != uses.end()) (takes_rows(node, i) ? found->second.by_rows : found->second.whole) = true;
    }
    for (const AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) note_uses(attribute.g(), uses);
    }
  }
}

Residence residence_for(Uses uses, bool defer_weights) {
  if (uses.by_rows && !uses.whole) return Residence::Copy;
  // The plan cache supplies packed weights, but not those that a plan reads as they are.
  return defer_weights && !uses.by_rows ? Residence::File : Residence::Memory;
}

}  // namespace

std::vector<Residence> residences_of(const onnx::GraphProto& graph, bool defer_weights) {
  UsesByName uses;
  for (const auto& tensor : graph.initializer()) uses[tensor.name()];
  if (!uses.empty()) note_uses(graph, uses);
  std::vector<Residence> residences;
  for (const auto& tensor : graph.initializer())
    residences.push_back(residence_for(uses.at(tensor.name()), defer_weights));
  return residences;
}

}  // namespace jumar::frontend
