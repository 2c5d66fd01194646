#include <algorithm>
#include <cmath>

#include "runtime/passes/simplify/rules.hpp"

// Rules that are exact for every input, NaN and signed zeros included.

namespace jumar::rules {
namespace {

/// Whether `view` only swaps the last two axes of `x`.
bool swaps_last_axes(const View& view, Var x, Var result) {
  const int rank = x.rank();
  if (rank < 2 || result.rank() != rank) return false;
  for (int axis = 0; axis < rank; ++axis) {
    const int source = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    if (view.source[axis] != source || view.step[axis] != 1 || view.start[axis] != 0 ||
        result.dim(axis) != x.dim(source))
      return false;
  }
  return true;
}

bool same_matrix(Var a, Var b) {
  return a.rank() >= 2 && b.rank() >= 2 && a.dtype() == b.dtype() && a.dim(-1) == b.dim(-1) && a.dim(-2) == b.dim(-2);
}

}  // namespace

Var drop_trivial(Var x) {
  for (const BinaryOp op : {BinaryOp::Mul, BinaryOp::Div}) {
    for (const auto& [value, factor] : operands_of(x, op)) {
      if (scalar_of(factor) == 1) return value;
    }
  }
  for (const auto& [base, exponent] : operands_of(x, BinaryOp::Pow)) {
    if (scalar_of(exponent) == 1) return base;
    if (scalar_of(exponent) == 2) return base * base;
    if (scalar_of(exponent) == 3 && bits_of(x.dtype()) >= 32) return base * base * base;
  }
  if (x.made_by<Select>()) {
    if (const auto chosen = ops::uniform_value(x.operand(0)))
      return ops::broadcast_to(x.operand(*chosen != 0 ? 1 : 2), x.shape());
  }
  return {};
}

/// Exporters transpose a batch of matrices as reshape, transpose, reshape.
Var merge_transposes(Var x) {
  if (!x.made_by<Reshape>() || !same_matrix(x, x.operand(0))) return {};
  const Var swapped = x.operand(0);
  const auto* view = swapped.made_by<View>();
  if (!view || !swaps_last_axes(*view, swapped.operand(0), swapped)) return {};
  const Var flat = swapped.operand(0);
  if (!flat.made_by<Reshape>() || !same_matrix(flat, flat.operand(0))) return {};
  const Var source = flat.operand(0);
  if (source.rank() != x.rank() || !std::equal(x.shape().begin(), x.shape().end() - 2, source.shape().begin()))
    return {};
  return ops::swap_axes(source, -1, -2);
}

Var fold_pad_into_conv(Var x) {
  const auto* found = x.made_by<Conv>();
  if (!found || found->transposed || !is_float(x.dtype())) return {};
  const Var padded = x.operand(0);
  const auto* pad = padded.made_by<Pad>();
  if (!pad || scalar_of(padded.operand(1)) != 0) return {};
  const Var source = padded.operand(0);
  const Var weights = x.operand(1);
  if (source.dim(0) != padded.dim(0) || source.dim(1) != padded.dim(1) || !weights.constant()) return {};
  Conv conv = *found;
  for (int axis = 2; axis < x.rank(); ++axis) conv.window.pads_before[axis - 2] += pad->before[axis];
  return x.builder->add(std::move(conv), {source, weights}, x.type());
}

}  // namespace jumar::rules
