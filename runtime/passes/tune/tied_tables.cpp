#include <algorithm>
#include <map>

#include "runtime/ir/blocked_weights.hpp"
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

/// I64 [..., 1]: the rows of `table` that `indices` name.
Var rows_named(Var indices, const Shape& table) {
  const Var rows = ops::size_scalar(*indices.builder, table[0]);
  return ops::unsqueeze(ops::binary(BinaryOp::WrapIndex, ops::cast(indices, DType::I64), rows), {-1});
}

/// The numbers of a 16-bit `type` in the low half of each word, or in the high half where `lane` is odd.
Var half_in(Var words, Var lane, DType type) {
  const Var shift = ops::cast(ops::binary(BinaryOp::Mod, lane, 2) * 16, DType::U32);
  return ops::bitcast(ops::cast(ops::binary(BinaryOp::ShiftRight, words, shift), DType::U16), type);
}

Var gather_packed(Var packed, DType stored, const Shape& table, Var indices) {
  Builder& builder = *packed.builder;
  const PanelRows layout = panel_rows(Arithmetic::F32, 1, table[1].value(), stored);
  const Var row = rows_named(indices, table);
  const Var lane = ops::binary(BinaryOp::Mod, row, kPanelColumns);
  const Var steps = ops::iota(builder, DType::I64, {table[1]});
  const auto in_panel = [&, first = (row - lane) * layout.all](Var word) {
    return ops::gather(ops::reshape(packed, {packed.type().elements()}), first + word);
  };
  if (stored == DType::F32) return ops::bitcast(in_panel(lane + steps * kPanelColumns), DType::F32);
  return ops::cast(half_in(in_panel((lane + steps * kPanelColumns) / 2), lane, stored), DType::F32);
}

/// U32 [..., blocks * count]: from each block in the strip of each of the `columns`, `count` words that are a row
/// apart, from the word `first`.
Var gather_words(Var strips, Var columns, Var first, int64_t count) {
  const int64_t blocks = strips.dim(1).value();
  const int64_t block_words = strips.dim(2).value();
  std::vector<int64_t> offsets;
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t row = 0; row < count; ++row) offsets.push_back(block * block_words + row * kBlockedColumns);
  }
  const Var starts = columns / kBlockedColumns * static_cast<double>(blocks * block_words) + first;
  const Var words = starts + strips.builder->constant(Tensor::of({std::ssize(offsets)}, offsets));
  return ops::gather(ops::reshape(strips, {strips.type().elements()}), words);
}

/// Rows of `table`, which holds the numbers or the scales that `strips` were made from.
Var gather_blocked(Var strips, Var table, Var indices, const Type& result) {
  const BlockedWeights& weights = strips.constant()->recipe_as<BlockedStrips>()->weights;
  const Var columns = rows_named(indices, table.shape());
  const Var lane = ops::binary(BinaryOp::Mod, columns, kBlockedColumns);
  if (table.constant()->key() == weights.scales->key()) {
    const Var scales = weights.strip_scales == DType::F32
                           ? ops::bitcast(gather_words(strips, columns, lane, 1), DType::F32)
                           : half_in(gather_words(strips, columns, lane / 2, 1), lane, weights.strip_scales);
    return ops::cast(scales, result.dtype);
  }
  const int64_t header = weights.header_words();
  const int64_t rows = (strips.dim(2).value() - header) / kBlockedColumns;
  const Var words = gather_words(strips, columns, lane + static_cast<double>(header), rows);
  return strips.builder->add(Reshape{}, {words}, result);
}

Graph gather_from_strips(const Graph& graph, const PassContext& context) {
  std::map<Digest, ConstantPtr> strips_made_from;
  for (const GraphValue& value : graph.values) {
    const auto* strips = value.constant ? value.constant->recipe_as<BlockedStrips>() : nullptr;
    if (strips == nullptr) continue;
    strips_made_from[strips->weights.numbers->key()] = value.constant;
    if (computes_in_f32(strips->weights.scales->dtype()))
      strips_made_from[strips->weights.scales->key()] = value.constant;
  }
  const auto strips_for = [&](const Node& node) -> ConstantPtr {
    if (!node.as<Gather>() || node.as<Gather>()->axis != 0) return nullptr;
    const GraphValue& table = graph.values[node.inputs[0]];
    const auto found = table.constant ? strips_made_from.find(table.constant->key()) : strips_made_from.end();
    if (found == strips_made_from.end()) return nullptr;
    return table.type.shape[0] == found->second->recipe_as<BlockedStrips>()->weights.columns ? found->second : nullptr;
  };
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) { return strips_for(node) != nullptr; })) return graph;
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    const ConstantPtr strips = strips_for(node);
    if (!strips) return {};
    return replace_with(gather_blocked(builder.constant(strips), inputs[0], inputs[1], graph.type(node.outputs[0])));
  });
}

Graph gather_from_panels(const Graph& graph, const PassContext& context) {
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

}  // namespace

Graph gather_from_packed(const Graph& graph, const PassContext& context) {
  return gather_from_strips(gather_from_panels(graph, context), context);
}

}  // namespace jumar::tuning
