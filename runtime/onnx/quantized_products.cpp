#include "runtime/onnx/quantized_products.hpp"

#include <algorithm>

#include "runtime/onnx/registry.hpp"

namespace jumar::frontend {
namespace {

bool is_builtin(const SourceOperator& op, std::string_view op_type) {
  return op.op_type == op_type && op.domain.empty() && op.definition && !op.definition->custom;
}

/// The axis of a DequantizeLinear that has no blocks and gives its scale's type.
std::optional<int64_t> plain_dequantization_axis(const SourceNode& node) {
  if (!is_builtin(*node.op, "DequantizeLinear") || node.inputs.size() > 3 || node.outputs.size() != 1) return {};
  int64_t axis = 1;
  for (const auto& [name, attribute] : node.op->attributes) {
    const auto* value = std::get_if<int64_t>(&attribute);
    if (!value || (name != "axis" && *value != 0)) return {};
    if (name == "axis") axis = *value;
  }
  return axis;
}

}  // namespace

void link_quantized_products(SourceGraph& graph) {
  std::unordered_map<int, const SourceNode*> dequantized;
  for (SourceNode& node : graph.nodes) {
    if (plain_dequantization_axis(node) && node.outputs[0] != kAbsent) dequantized[node.outputs[0]] = &node;
    if (dequantized.empty() || node.inputs.size() < 2 || node.inputs.size() > kFirstQuantizedInput) continue;
    const bool is_product =
        is_builtin(*node.op, "Conv") || is_builtin(*node.op, "MatMul") || is_builtin(*node.op, "Gemm");
    if (!is_product || !dequantized.contains(node.inputs[0]) || !dequantized.contains(node.inputs[1])) continue;

    const std::array sources = {dequantized[node.inputs[0]], dequantized[node.inputs[1]]};
    node.inputs.resize(kFirstQuantizedInput + 6, kAbsent);
    std::ranges::copy(sources[0]->inputs, node.inputs.end() - 6);
    std::ranges::copy(sources[1]->inputs, node.inputs.end() - 3);
    auto op = std::make_shared<SourceOperator>(*node.op);
    op->attributes[kWeightScaleAxis] = *plain_dequantization_axis(*sources[1]);
    node.op = std::move(op);
  }
}

}  // namespace jumar::frontend
