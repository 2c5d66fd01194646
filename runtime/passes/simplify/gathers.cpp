#include "runtime/passes/simplify/gathers.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/ir/ops.hpp"

namespace jumar::rules {
namespace {

/// Index arithmetic that is deeper than this is left alone.
constexpr int kMaxDepth = 14;
/// A double holds each integer up to this exactly.
constexpr double kMaxConstant = 1e15;

/// Integers that equal `first` plus, for each axis, the element's index times that axis's step.
struct Ramp {
  Size first;
  std::vector<Size> steps;  // 0 along an axis of size 1

  bool is_uniform() const { return std::ranges::count(steps, Size(0)) == std::ssize(steps); }
  bool operator==(const Ramp&) const = default;
};

Ramp uniform_ramp(Var x, const Size& value) { return {value, std::vector<Size>(x.rank())}; }

std::vector<int> long_axes_of(Var x) {
  std::vector<int> axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != 1) axes.push_back(axis);
  }
  return axes;
}

std::optional<Ramp> ramp_of(Var x, int depth);

/// It follows only a reshape that adds or removes axes of size 1.
std::optional<Ramp> ramp_of_reshape(Var x, int depth) {
  const Var source = x.operand(0);
  const std::vector<int> from = long_axes_of(source);
  const std::vector<int> to = long_axes_of(x);
  const std::optional<Ramp> inner = ramp_of(source, depth);
  if (!inner || from.size() != to.size()) return std::nullopt;
  Ramp ramp = uniform_ramp(x, inner->first);
  for (size_t index = 0; index < to.size(); ++index) {
    if (source.dim(from[index]) != x.dim(to[index])) return std::nullopt;
    ramp.steps[to[index]] = inner->steps[from[index]];
  }
  return ramp;
}

std::optional<Ramp> ramp_of_view(Var x, View view, int depth) {
  Var source = x.operand(0);
  // GatherND's indices are a stack of one range for each axis, and a view takes one of them out again.
  if (const Concat* concat = source.made_by<Concat>()) {
    const auto walker = std::ranges::find(view.source, concat->axis) - view.source.begin();
    Size& start = view.start[concat->axis];
    if (!start.is_constant() || (walker < x.rank() && x.dim(walker) != 1)) return std::nullopt;
    if (start.value() < 0 || start.value() >= std::ssize(source.producer()->inputs)) return std::nullopt;
    for (int64_t part = 0; part <= start.value(); ++part) {
      if (source.operand(part).dim(concat->axis) != 1) return std::nullopt;
    }
    source = source.operand(std::exchange(start, 0).value());
  }
  const std::optional<Ramp> inner = ramp_of(source, depth);
  if (!inner) return std::nullopt;
  Ramp ramp = uniform_ramp(x, inner->first);
  for (int axis = 0; axis < source.rank(); ++axis) ramp.first += view.start[axis] * inner->steps[axis];
  for (const int axis : long_axes_of(x)) {
    if (view.source[axis] >= 0) ramp.steps[axis] = inner->steps[view.source[axis]] * view.step[axis];
  }
  return ramp;
}

/// Whether `index` counts from 0 along one axis of `x`, which has `size` elements.
bool counts_up_to(Var x, const Ramp& index, const Size& size) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    Ramp counting = uniform_ramp(x, 0);
    counting.steps[axis] = 1;
    if (index == counting) return x.dim(axis) == size;
  }
  return index == uniform_ramp(x, 0) && size == 1;
}

std::optional<Ramp> ramp_of_binary(Var x, BinaryOp op, int depth) {
  if (op != BinaryOp::Add && op != BinaryOp::Mul && op != BinaryOp::WrapIndex) return std::nullopt;
  std::optional<Ramp> left = ramp_of(x.operand(0), depth);
  std::optional<Ramp> right = left ? ramp_of(x.operand(1), depth) : std::nullopt;
  if (!left || !right) return std::nullopt;
  if (op == BinaryOp::WrapIndex) {
    return right->is_uniform() && counts_up_to(x, *left, right->first) ? left : std::nullopt;
  }
  if (op == BinaryOp::Add) {
    left->first += right->first;
    for (int axis = 0; axis < x.rank(); ++axis) left->steps[axis] += right->steps[axis];
    return left;
  }
  if (left->is_uniform()) std::swap(*left, *right);
  if (!right->is_uniform()) return std::nullopt;
  left->first *= right->first;
  for (Size& step : left->steps) step *= right->first;
  return left;
}

std::optional<Ramp> ramp_of(Var x, int depth) {
  if (x.dtype() != DType::I64 || depth == kMaxDepth) return std::nullopt;
  if (x.constant()) {
    const std::optional<double> value = ops::uniform_value(x);
    if (!value || std::abs(*value) > kMaxConstant) return std::nullopt;
    return uniform_ramp(x, static_cast<int64_t>(*value));
  }
  if (const Sizes* sizes = x.made_by<Sizes>(); sizes && sizes->values.size() == 1) {
    return uniform_ramp(x, sizes->values[0]);
  }
  if (const Iota* iota = x.made_by<Iota>()) {
    Ramp ramp = uniform_ramp(x, 0);
    if (x.dim(iota->axis) != 1) ramp.steps[iota->axis] = 1;
    return ramp;
  }
  if (x.made_by<Reshape>()) return ramp_of_reshape(x, depth + 1);
  if (const View* view = x.made_by<View>()) return ramp_of_view(x, *view, depth + 1);
  if (const Binary* binary = x.made_by<Binary>()) return ramp_of_binary(x, binary->op, depth + 1);
  return std::nullopt;
}

bool is_ramp(Var x, const Ramp& expected) {
  try {
    return ramp_of(x, 0) == expected;
  } catch (const Error&) {
    return false;  // the sizes overflow
  }
}

bool gathers_rows(Var y) { return y.made_by<Gather>() && y.made_by<Gather>()->axis == 0; }

bool is_binary(Var x, BinaryOp op) { return x.made_by<Binary>() && x.made_by<Binary>()->op == op; }

}  // namespace

Var drop_ordered_gather(Var y) {
  if (!gathers_rows(y)) return {};
  const Var data = y.operand(0);
  const Var indices = y.operand(1);
  if (indices.type().elements() != data.dim(0)) return {};
  const Shape strides = strides_of(indices.shape());
  Ramp in_order = uniform_ramp(indices, 0);
  for (const int axis : long_axes_of(indices)) in_order.steps[axis] = strides[axis];
  return is_ramp(indices, in_order) ? ops::reshape(data, y.shape()) : Var();
}

Var gather_from_shared_table(Var y) {
  if (!gathers_rows(y) || y.rank() != 2 || y.operand(0).rank() != 1 || !y.operand(0).made_by<Reshape>()) return {};
  const Var copies = y.operand(0).operand(0);
  const View* view = copies.made_by<View>();
  if (!view || copies.rank() != 2 || view->source[0] >= 0 || copies.dtype() != y.dtype()) return {};

  // GatherElements reads at WrapIndex(column, width) + row * width.
  const Var offsets = y.operand(1);
  if (!is_binary(offsets, BinaryOp::Add) || copies.dim(0) != y.dim(0)) return {};
  const Var columns = offsets.operand(0);
  const Size& width = copies.dim(1);
  if (!is_binary(columns, BinaryOp::WrapIndex) || columns.shape() != y.shape()) return {};
  if (!is_ramp(columns.operand(1), {width, {0, 0}}) || !is_ramp(offsets.operand(1), {0, {width, 0}})) return {};
  const Var table = ops::view(copies.operand(0), {{view->source[1]}, {view->step[1]}, view->start}, {width});
  return ops::gather(table, columns);
}

}  // namespace jumar::rules
