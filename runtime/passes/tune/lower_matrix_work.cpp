#include "runtime/passes/layout/channels_last.hpp"
#include "runtime/passes/tune/passes.hpp"

namespace jumar::tuning {
namespace {

/// Whether `node` is a depthwise convolution of floats whose lines are long enough to fill vectors.
bool is_wide_depthwise(const Node& node, std::span<const Var> inputs, const Type& result) {
  constexpr int64_t kShortestLine = 24;
  const auto* conv = node.as<Conv>();
  if (!conv || conv->transposed || result.dtype != DType::F32 || result.rank() > 4) return false;
  const Var w = inputs[1];
  return w.dim(0) == conv->groups && w.dim(1) == 1 && w.builder->symbols().hint(result.shape.back()) >= kShortestLine;
}

}  // namespace

Graph lower_matrix_work(const Graph& graph, const PassContext& context, const TuneOptions& options) {
  ChannelsLast layout(graph, [&](const Node& node, Var x, std::span<const Var> inputs, const Shape& result) {
    if (const auto* conv = node.as<Conv>()) return lower_conv(*conv, x, inputs, result, options);
    return lower_pool(*node.as<Pool>(), x, result, true);
  });
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) {
    const Type& result = graph.type(node.outputs[0]);
    if (node.as<MatMul>()) return replace_with(lower_matmul_by_constant(inputs, result, options));
    // Pooling floats where they are is quicker than two transposes.
    if (const auto* pool = node.as<Pool>(); pool && !layout.is_moved(node.inputs[0]) && !is_byte(result.dtype)) {
      return replace_with(lower_pool(*pool, inputs[0], result.shape, false));
    }
    // So is a depthwise convolution, unless another window follows that would share the transposes.
    if (is_wide_depthwise(node, inputs, result) && !layout.is_moved(node.inputs[0]) &&
        !layout.is_before_window(node.outputs[0])) {
      return Replacement();
    }
    return layout(builder, node, inputs);
  });
}

}  // namespace jumar::tuning
