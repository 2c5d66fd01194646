#include <algorithm>

#include "runtime/passes/tune/passes.hpp"

// A decoder runs at the speed of the memory that its weights come from, and most were trained in 16 bits.

namespace jumar::tuning {
namespace {

/// Fewer weights than this stay in cache, where F32 is quicker to read.
constexpr int64_t kLeastWeights = 4 << 20;

/// If `node` packs weights for F32 matmuls, the 16-bit type that holds them all exactly. Otherwise Undefined.
DType half_type_of(const Graph& graph, const Node* node) {
  const auto* work = work_of<PackWeights>(node);
  if (!work || work->arithmetic != Arithmetic::F32 || !work->depth_first) return DType::Undefined;
  const auto type_of = [&](ValueId w) {
    return graph.values[w].constant ? graph.values[w].constant->half_type() : DType::Undefined;
  };
  const DType type = type_of(node->inputs[0]);
  return std::ranges::all_of(node->inputs, [&](ValueId w) { return type_of(w) == type; }) ? type : DType::Undefined;
}

}  // namespace

Graph halve_weights(const Graph& graph, const PassContext& context) {
  int64_t weights = 0;
  for (const Node& node : graph.nodes) {
    if (half_type_of(graph, &node) != DType::Undefined) weights += graph.type(node.outputs[0]).elements().value();
  }
  if (weights < kLeastWeights) return graph;
  return rewrite(graph, context, [&](Builder&, const Node& node, std::span<const Var> inputs) -> Replacement {
    const Node* packer = work_of<PackedConv>(&node) ? graph.producer(node.inputs[1]) : nullptr;
    const DType stored = half_type_of(graph, packer);
    if (stored == DType::Undefined) return {};
    const auto storing = [&](auto work) {
      work.stored = stored;
      return TunedKernel{std::move(work)};
    };
    std::vector<Var> sources;
    for (size_t i = 0; i < packer->inputs.size(); ++i) sources.push_back(inputs[1].operand(i));
    Type packed = inputs[1].type();
    packed.shape[2] = panel_rows(Arithmetic::F32, 1, sources[0].dim(0).value(), stored).all;
    std::vector<Var> operands(inputs.begin(), inputs.end());
    operands[1] = add_tuned(storing(*work_of<PackWeights>(packer)), sources, packed);
    return replace_with(add_tuned(storing(*work_of<PackedConv>(&node)), operands, graph.type(node.outputs[0])));
  });
}

}  // namespace jumar::tuning
