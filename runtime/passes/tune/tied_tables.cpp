#include <algorithm>
#include <map>

#include "runtime/passes/tune/passes.hpp"

// A language model often multiplies by the very table that it takes its embeddings from.

namespace jumar::tuning {
namespace {

/// The [columns, depth] matrix that `node` packs without loss, if there is one.
ConstantPtr table_packed_by(const Graph& graph, const Node& node) {
  const auto* work = work_of<PackWeights>(&node);
  if (!work || work->arithmetic != Arithmetic::F32 || !work->depth_first || node.inputs.size() != 1) return nullptr;
  const ConstantPtr& w = graph.values[node.inputs[0]].constant;
  return w && w->dtype() == DType::F32 && shape_of(w->shape()) == graph.type(node.inputs[0]).shape ? w->transpose()
                                                                                                   : nullptr;
}

Var gather_packed(Var packed, DType stored, const Shape& table, Var indices) {
  Builder& builder = *packed.builder;
  const PanelRows layout = panel_rows(Arithmetic::F32, 1, table[1].value(), stored);
  const Var row = ops::unsqueeze(
      ops::binary(BinaryOp::WrapIndex, ops::cast(indices, DType::I64), ops::size_scalar(builder, table[0])), {-1});
  const Var lane = ops::binary(BinaryOp::Mod, row, kPanelColumns);
  const Var steps = ops::iota(builder, DType::I64, {table[1]});
  const auto in_panel = [&, first = (row - lane) * layout.all](Var word) {
    return ops::gather(ops::reshape(packed, {packed.type().elements()}), first + word);
  };
  if (stored == DType::F32) return ops::bitcast(in_panel(lane + steps * kPanelColumns), DType::F32);
  const Var words = in_panel((lane + steps * kPanelColumns) / 2);
  const Var shift = ops::cast(ops::binary(BinaryOp::Mod, lane, 2) * 16, DType::U32);
  return ops::cast(ops::bitcast(ops::cast(ops::binary(BinaryOp::ShiftRight, words, shift), DType::U16), stored),
                   DType::F32);
}

}  // namespace

Graph gather_from_packed(const Graph& graph, const PassContext& context) {
  std::map<Digest, const Node*> packers;
  for (const Node& node : graph.nodes) {
    if (const ConstantPtr table = table_packed_by(graph, node)) packers[table->key()] = &node;
  }
  const auto packer_for = [&](const Node& node) -> const Node* {
    if (!node.as<Gather>() || node.as<Gather>()->axis != 0) return nullptr;
    const GraphValue& table = graph.values[node.inputs[0]];
    const auto found = table.constant ? packers.find(table.constant->key()) : packers.end();
    if (found == packers.end()) return nullptr;
    const Shape& multiplied = graph.type(found->second->inputs[0]).shape;
    return table.type.shape == Shape{multiplied[1], multiplied[0]} ? found->second : nullptr;
  };
  if (std::ranges::none_of(graph.nodes, packer_for)) return graph;
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    const Node* packer = packer_for(node);
    if (!packer) return {};
    const Var w = builder.constant(graph.values[packer->inputs[0]].constant);
    const Var packed = builder.add(packer->op, {w}, graph.type(packer->outputs[0]));
    return replace_with(gather_packed(packed, work_of<PackWeights>(packer)->stored, inputs[0].shape(), inputs[1]));
  });
}

}  // namespace jumar::tuning
