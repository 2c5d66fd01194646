#include "runtime/ir/composites.hpp"

#include <algorithm>

#include "runtime/ir/operands.hpp"

namespace jumar {
namespace {

using namespace ops;

Var expand(const Softmax& softmax, Var x) {
  const Var powers = unary(UnaryOp::Exp, x - reduce(ReduceOp::Max, x, {softmax.axis}));
  return powers * unary(UnaryOp::Reciprocal, reduce(ReduceOp::Sum, powers, {softmax.axis}));
}

Var expand(const Normalize& normalize, std::span<const Var> inputs) {
  Var x = widened(inputs[0]);
  if (normalize.center) x = x - mean(x, {-1});
  x = x * unary(UnaryOp::Reciprocal, unary(UnaryOp::Sqrt, mean(x * x, {-1}) + normalize.epsilon)) * widened(inputs[1]);
  return inputs.size() > 2 ? x + widened(inputs[2]) : x;
}

Var expand(const Attention& attention, std::span<const Var> inputs) {
  Var scores = matmul(widened(inputs[0]), swap_axes(widened(inputs[1]), -1, -2));
  if (attention.scale != 1) scores = scores * attention.scale;
  if (inputs.size() > 3) scores = scores + widened(inputs[3]);
  Var weights = softmax(scores, -1);
  if (attention.zero_nan_rows) weights = select(unary(UnaryOp::IsNaN, weights), scalar_like(weights, 0), weights);
  return matmul(weights, widened(inputs[2]));
}

}  // namespace

bool is_composite(const Op& op) {
  return std::holds_alternative<Softmax>(op) || std::holds_alternative<Normalize>(op) ||
         std::holds_alternative<Attention>(op);
}

Var expand_composite(const Op& op, std::span<const Var> inputs) {
  const DType dtype = inputs[0].dtype();
  if (const auto* softmax = std::get_if<Softmax>(&op)) return cast(expand(*softmax, widened(inputs[0])), dtype);
  if (const auto* normalize = std::get_if<Normalize>(&op)) return cast(expand(*normalize, inputs), dtype);
  return cast(expand(std::get<Attention>(op), inputs), dtype);
}

Graph expand_composites(const Graph& graph, const PassContext& context,
                        const std::function<bool(const Kernel&)>& keep) {
  Graph result = graph;
  auto expands = [&](const Node& node) { return is_composite(node.op) && !(keep && keep(kernel_of(result, node))); };
  // An expansion may hold another composite.
  while (std::ranges::any_of(result.nodes, expands)) {
    result = rewrite(result, context, [&](Builder&, const Node& node, std::span<const Var> inputs) {
      return expands(node) ? std::optional(std::vector{expand_composite(node.op, inputs)}) : std::nullopt;
    });
  }
  return result;
}

}  // namespace jumar
