#include <algorithm>

#include "runtime/passes/tune/passes.hpp"

namespace jumar::tuning {
namespace {

constexpr int64_t kMinElements = 256 * 1024;  // this many floats fill a second-level cache
constexpr int64_t kMaxDepth = 64;  // past this, the product is bound by arithmetic, and better in taller blocks
constexpr int64_t kMinWidth = 24;  // one line's pixels are the rows of a product, which must not be too few

/// Whether the PackedConv that made `y` is a 1 by 1 convolution of floats with few input channels.
bool is_shallow_pointwise(Var y) {
  const auto* work = work_of<PackedConv>(y.producer());
  if (work->arithmetic != Arithmetic::F32 || work->groups != 1 || work->tail.residual) return false;
  const Shape& before = y.operand(0).shape();
  const Shape& after = y.shape();
  return before.back().value() <= kMaxDepth && element_count(work->kernel) == 1 &&
         element_count(work->window.strides) == 1 &&
         std::ranges::all_of(work->window.pads_before, [](const Size& pad) { return pad == 0; }) &&
         std::equal(before.begin(), before.end() - 1, after.begin());
}

}  // namespace

Graph join_expansions(const Graph& graph, const PassContext& context) {
  using namespace pattern;
  static const Pattern image = any();
  static const Pattern pointwise = tuned<PackedConv>({image}).where(is_shallow_pointwise);
  static const Pattern depthwise = tuned<DepthwiseConv>({pointwise});

  const auto is_worth_joining = [&](const Match& found) {
    const Dims sizes = context.symbols.hint(found[pointwise].shape());
    return sizes.size() == 4 && sizes[2] >= kMinWidth && element_count(sizes) >= kMinElements;
  };
  const std::vector<std::vector<int>> consumers = consumers_of(graph);
  const auto joins = [&](const Node& node) {
    return match(depthwise, Var::of(graph, node.outputs[0]), is_worth_joining) && consumers[node.inputs[0]].size() == 1;
  };
  if (std::ranges::none_of(graph.nodes, joins)) return graph;

  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    if (!joins(node)) return std::nullopt;
    const Var expanded = inputs[0];
    DepthwiseConv work = *work_of<DepthwiseConv>(&node);
    work.expansion = work_of<PackedConv>(expanded.producer())->tail;
    std::vector<Var> operands = {expanded.operand(0), inputs[1]};
    for (size_t i = 1; i < expanded.producer()->inputs.size(); ++i) operands.push_back(expanded.operand(i));
    operands.insert(operands.end(), inputs.begin() + 2, inputs.end());
    builder.add_origins({&expanded, 1});
    return replace_with(add_tuned({std::move(work)}, operands, graph.type(node.outputs[0])));
  });
}

}  // namespace jumar::tuning
