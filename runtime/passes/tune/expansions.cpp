#include <algorithm>
#include <set>

#include "runtime/passes/tune/passes.hpp"

namespace jumar::tuning {
namespace {

constexpr int64_t kMinElements = 256 * 1024;  // they fill a second-level cache
constexpr int64_t kMaxDepth = 64;  // past this, the product is bound by arithmetic, and better in taller blocks
constexpr int64_t kMinWidth = 24;  // a line's pixels are the rows of a product

bool is_shallow_pointwise(const Graph& graph, const Node* node) {
  const auto* work = work_of<PackedConv>(node);
  if (!work || work->arithmetic != Arithmetic::F32 || work->groups != 1 || work->tail.residual) return false;
  const Shape& before = graph.type(node->inputs[0]).shape;
  const Shape& after = graph.type(node->outputs[0]).shape;
  return before.back().value() <= kMaxDepth && element_count(work->kernel) == 1 &&
         element_count(work->window.strides) == 1 &&
         std::ranges::all_of(work->window.pads_before, [](const Size& pad) { return pad == 0; }) &&
         std::equal(before.begin(), before.end() - 1, after.begin());
}

}  // namespace

Graph join_expansions(const Graph& graph, const PassContext& context) {
  const std::vector<std::vector<int>> consumers = consumers_of(graph);
  auto expands_first = [&](const Node& node) {
    if (!work_of<DepthwiseConv>(&node) || consumers[node.inputs[0]].size() != 1) return false;
    const Dims sizes = context.symbols.hint(graph.type(node.inputs[0]).shape);
    return sizes.size() == 4 && sizes[2] >= kMinWidth && element_count(sizes) >= kMinElements &&
           is_shallow_pointwise(graph, graph.producer(node.inputs[0]));
  };
  if (std::ranges::none_of(graph.nodes, expands_first)) return graph;
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    if (!expands_first(node)) return {};
    const Node& first = *inputs[0].producer();
    DepthwiseConv work = *work_of<DepthwiseConv>(&node);
    work.expansion = work_of<PackedConv>(&first)->tail;
    std::vector<Var> operands = {inputs[0].operand(0), inputs[1]};
    for (size_t i = 1; i < first.inputs.size(); ++i) operands.push_back(inputs[0].operand(i));
    operands.insert(operands.end(), inputs.begin() + 2, inputs.end());
    std::set<int> origins(first.origins.begin(), first.origins.end());
    origins.insert(node.origins.begin(), node.origins.end());
    builder.set_origins({origins.begin(), origins.end()});
    return replace_with(add_tuned({std::move(work)}, operands, graph.type(node.outputs[0])));
  });
}

}  // namespace jumar::tuning
