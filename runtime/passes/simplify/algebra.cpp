#include <algorithm>

#include "runtime/passes/simplify/rules.hpp"

// Rules that are exact for every input, NaN and signed zeros included.

namespace jumar::rules {
namespace {

using namespace pattern;

/// Whether the View that made `y` only swaps the last two axes.
bool swaps_last_axes(Var y) {
  const View& view = *y.made_by<View>();
  const Var x = y.operand(0);
  const int rank = x.rank();
  if (rank < 2 || y.rank() != rank) return false;
  for (int axis = 0; axis < rank; ++axis) {
    int source = axis;
    if (axis == rank - 2) source = rank - 1;
    if (axis == rank - 1) source = rank - 2;
    const bool walks_whole_axis = view.step[axis] == 1 && view.start[axis] == 0 && y.dim(axis) == x.dim(source);
    if (view.source[axis] != source || !walks_whole_axis) return false;
  }
  return true;
}

Var drop_small_power(Var y) {
  static const Pattern base = any();
  static const Pattern exponent = number();
  static const Pattern power = binary(BinaryOp::Pow, base, exponent);
  return replace(power, y, [&](const Match& found) {
    const Var x = found[base];
    if (found.number(exponent) == 1) return x;
    if (found.number(exponent) == 2) return x * x;
    if (found.number(exponent) == 3 && bits_of(x.dtype()) >= 32) return x * x * x;
    return Var();
  });
}

Var drop_fixed_select(Var y) {
  static const Pattern condition = any().where([](Var x) { return ops::uniform_value(x).has_value(); });
  static const Pattern if_true = any();
  static const Pattern if_false = any();
  static const Pattern select = op<Select>({condition, if_true, if_false});
  return replace(select, y, [&](const Match& found) {
    const bool holds = ops::uniform_value(found[condition]) != 0;
    return ops::broadcast_to(found[holds ? if_true : if_false], y.shape());
  });
}

}  // namespace

bool keeps_matrices(Var reshaped) {
  const Var source = reshaped.operand(0);
  return reshaped.rank() >= 2 && source.rank() >= 2 && reshaped.dtype() == source.dtype() &&
         reshaped.dim(-1) == source.dim(-1) && reshaped.dim(-2) == source.dim(-2);
}

bool same_batch(Var a, Var b) {
  return a.rank() == b.rank() && std::equal(a.shape().begin(), a.shape().end() - 2, b.shape().begin());
}

Var drop_trivial(Var y) {
  static const Pattern x = any();
  static const Pattern unchanged = either({x * number(1), x / number(1)});
  if (const std::optional<Match> found = match(unchanged, y)) return (*found)[x];
  if (const Var product = drop_small_power(y)) return product;
  return drop_fixed_select(y);
}

/// Exporters transpose a batch of matrices as reshape, transpose, reshape.
Var merge_transposes(Var y) {
  static const Pattern x = any();
  static const Pattern flat = op<Reshape>({x});
  static const Pattern swapped = op<View>({flat});
  static const Pattern restored = op<Reshape>({swapped});
  return replace(restored, y, [&](const Match& found) {
    const bool transposes = keeps_matrices(found[flat]) && swaps_last_axes(found[swapped]) && keeps_matrices(y);
    return transposes && same_batch(y, found[x]) ? ops::swap_axes(found[x], -1, -2) : Var();
  });
}

Var fold_pad_into_conv(Var y) {
  static const Pattern image = any();
  static const Pattern padded = op<Pad>({image, number(0)});
  static const Pattern weights = constant();
  static const Pattern convolved = op<Conv>({padded, weights});
  return replace(convolved, y, [&](const Match& found) {
    Conv conv = *y.made_by<Conv>();
    const Var x = found[image];
    const bool pads_only_space = x.dim(0) == found[padded].dim(0) && x.dim(1) == found[padded].dim(1);
    if (conv.transposed || !is_float(y.dtype()) || !pads_only_space) return Var();
    const Pad& pad = *found[padded].made_by<Pad>();
    for (int axis = 2; axis < y.rank(); ++axis) conv.window.pads_before[axis - 2] += pad.before[axis];
    return y.builder->add(std::move(conv), {x, found[weights]}, y.type());
  });
}

}  // namespace jumar::rules
