#include <algorithm>

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Reductions, running totals and TopK.

namespace jumar::frontend {
namespace {

using namespace ops;

/// A reduction whose result keeps the reduced axes, with size 1.
using Reduction = Var (*)(Var x, const Dims& axes);

template <ReduceOp op>
Var plain(Var x, const Dims& axes) {
  return reduce(op, x, axes);
}

/// Widens floats. Integers keep their type, in which their sums are exact.
Var summable(Var x) { return is_float(x.dtype()) ? widened(x) : x; }

/// No type is wide enough for a sum of 64-bit integers, so this sums their quotients and their remainders apart.
Var mean_of_wide_integers(Var x, const Dims& axes) {
  Size elements = 1;
  for (const int64_t axis : axes) elements *= x.dim(axis);
  const Var count = size_scalar(*x.builder, elements, x.dtype());
  const Var remainders = reduce(ReduceOp::Sum, x - x / count * count, axes);
  const Var quotient = reduce(ReduceOp::Sum, x / count, axes) + remainders / count;
  if (!is_signed(x.dtype())) return quotient;
  // The mean is rounded towards zero, so a remainder of the other sign takes one off the quotient.
  const Var direction = unary(UnaryOp::Sign, remainders - remainders / count * count);
  const Var opposed = binary(BinaryOp::Less, direction * unary(UnaryOp::Sign, quotient), 0.0);
  return select(opposed, quotient + direction, quotient);
}

Var average(Var x, const Dims& axes) {
  if (!is_integer(x.dtype())) return mean(x, axes);
  return bits_of(x.dtype()) == 64 ? mean_of_wide_integers(x, axes) : mean(cast(x, DType::I64), axes);
}

Var l1_norm(Var x, const Dims& axes) { return reduce(ReduceOp::Sum, unary(UnaryOp::Abs, x), axes); }
Var sum_of_squares(Var x, const Dims& axes) { return reduce(ReduceOp::Sum, summable(x) * summable(x), axes); }
Var l2_norm(Var x, const Dims& axes) { return unary(UnaryOp::Sqrt, sum_of_squares(widened(x), axes)); }
Var log_sum(Var x, const Dims& axes) { return unary(UnaryOp::Log, reduce(ReduceOp::Sum, widened(x), axes)); }

Var log_sum_exp(Var x, const Dims& axes) {
  x = widened(x);
  const Var largest = reduce(ReduceOp::Max, x, axes);
  const Var shift = select(unary(UnaryOp::IsInf, largest), scalar_like(x, 0), largest);
  return log_sum(unary(UnaryOp::Exp, x - shift), axes) + shift;
}

Var reduce_with(Context& node, Reduction reduction, int axes_input_since) {
  const Var x = node.input(0);
  Dims axes = moved_axes(node, 1, axes_input_since).value_or(Dims());
  if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  const Var result = cast(reduction(x, axes), x.dtype());
  return node.flag("keepdims", true) ? result : squeeze(result, axes);
}

template <Reduction reduction, int axes_input_since = 18>
Var reduce_operator(Context& node) {
  return reduce_with(node, reduction, axes_input_since);
}

template <ReduceOp first, ReduceOp last>
Var arg_operator(Context& node) {
  const Var x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  const Var indices = reduce(node.flag("select_last_index") ? last : first, x, {axis}, node.flag("keepdims", true));
  Symbols& symbols = node.symbols();
  require(symbols.less(0, x.dim(axis)) || symbols.equal(indices.type().elements(), 0), "axis {} is empty", axis);
  return indices;
}

template <ReduceOp op>
Var cumulative_operator(Context& node) {
  const int64_t axis = node.symbols().pin(node.size(node.input(1)));
  return cumulative(op, node.input(0), axis, node.flag("exclusive"), node.flag("reverse"));
}

std::vector<Var> top_k_operator(Context& node) {
  node.ignore("sorted");
  const Size k = node.opset() < 10 ? node.integer("k") : node.size(node.input(1));
  return top_k(node.input(0), k, node.integer("axis", -1), node.flag("largest", true));
}

}  // namespace

void add_reductions(Registry& registry) {
  registry.add("ArgMax", 1, arg_operator<ReduceOp::ArgMax, ReduceOp::ArgMaxLast>);
  registry.add("ArgMin", 1, arg_operator<ReduceOp::ArgMin, ReduceOp::ArgMinLast>);
  registry.add("CumProd", 26, cumulative_operator<ReduceOp::Prod>);
  registry.add("CumSum", 11, cumulative_operator<ReduceOp::Sum>);
  registry.add("ReduceL1", 1, reduce_operator<l1_norm>);
  registry.add("ReduceL2", 1, reduce_operator<l2_norm>);
  registry.add("ReduceLogSum", 1, reduce_operator<log_sum>);
  registry.add("ReduceLogSumExp", 1, reduce_operator<log_sum_exp>);
  registry.add("ReduceMax", 1, reduce_operator<plain<ReduceOp::Max>>);
  registry.add("ReduceMean", 1, reduce_operator<average>,
               "A mean of integers never overflows, and is rounded towards zero.");
  registry.add("ReduceMin", 1, reduce_operator<plain<ReduceOp::Min>>);
  registry.add("ReduceProd", 1, reduce_operator<plain<ReduceOp::Prod>>);
  registry.add("ReduceSum", 1, reduce_operator<plain<ReduceOp::Sum>, 13>);
  registry.add("ReduceSumSquare", 1, reduce_operator<sum_of_squares>);
  registry.add("TopK", 1, top_k_operator, "The result is always sorted.");
}

}  // namespace jumar::frontend
