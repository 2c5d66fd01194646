#include <algorithm>
#include <numeric>

#include "messages/values/fail.hpp"
#include "messages/values/polynomial.hpp"
#include "runtime/ir/operands.hpp"

// The primitives that move elements without changing them.

namespace jumar::ops {
namespace {

View identity_view(int rank) {
  View view{std::vector<int>(rank), std::vector<int64_t>(rank, 1), Shape(rank)};
  std::iota(view.source.begin(), view.source.end(), 0);
  return view;
}

/// Whether `view` reads all of `from` in order.
bool keeps_order(const View& view, const Shape& from, const Shape& to) {
  int next = 0;
  auto skip_ones = [&] {
    while (next < from.size() && from[next] == 1) ++next;
  };
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    skip_ones();
    if (view.source[axis] != next || view.step[axis] != 1 || to[axis] != from[next] || view.start[next] != 0)
      return false;
    ++next;
  }
  skip_ones();
  return next == from.size();
}

/// One view that does what `inner` and then `outer` do. Nothing if a step would overflow.
std::optional<View> compose(const View& outer, const View& inner) {
  View result{outer.source, outer.step, inner.start};
  for (size_t axis = 0; axis < outer.source.size(); ++axis) {
    const int middle = outer.source[axis];
    if (middle < 0) continue;
    result.source[axis] = inner.source[middle];
    if (__builtin_mul_overflow(outer.step[axis], inner.step[middle], &result.step[axis])) return {};
  }
  for (size_t middle = 0; middle < inner.source.size(); ++middle) {
    if (inner.source[middle] >= 0) result.start[inner.source[middle]] += outer.start[middle] * inner.step[middle];
  }
  return result;
}

std::vector<bool> axis_set(const Dims& axes, int rank) {
  std::vector<bool> chosen(rank);
  for (const int64_t axis : axes) {
    if (chosen[normalize_axis(axis, rank)]) fail(ErrorCode::InvalidModel, "axis {} is given twice", axis);
    chosen[normalize_axis(axis, rank)] = true;
  }
  return chosen;
}

Dims all_axes(int rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

Var move_strings(const std::vector<Var>& strings, const std::function<Var(const std::vector<Var>&)>& rule) {
  Builder& builder = *strings[0].builder;
  std::vector<Var> indices;
  Size offset;
  for (const Var part : strings) {
    const Var flat = iota(builder, DType::I64, {part.type().elements()});
    indices.push_back(reshape(offset == 0 ? flat : flat + size_scalar(builder, offset), part.shape()));
    offset += part.type().elements();
  }
  std::vector<Var> inputs = strings;
  inputs.push_back(rule(indices));
  return host_call(builder, "TakeStrings", {}, inputs, {{DType::String, inputs.back().shape()}})[0];
}

Var reshape(Var x, Shape shape) {
  expect_tensor(x);
  if (x.shape() == shape) return x;
  Symbols& symbols = x.builder->symbols();
  if (std::ranges::any_of(shape, [&](const Size& size) { return symbols.less(size, 0); }) ||
      !symbols.equal(x.type().elements(), product(shape))) {
    fail(ErrorCode::InvalidModel, "cannot reshape {} to {}", hinted(symbols, x.shape()), hinted(symbols, shape));
  }
  if (x.dtype() == DType::String && !(x.constant() && std::ranges::all_of(shape, &Size::is_constant))) {
    return move_strings({x}, [&](const auto& indices) { return reshape(indices[0], shape); });
  }
  if (x.made_by<Reshape>() && x.operand(0).dtype() == x.dtype()) x = x.operand(0);
  return x.shape() == shape ? x : x.builder->add(Reshape{}, {x}, {x.dtype(), std::move(shape)});
}

Var squeeze(Var x, const Dims& axes) {
  const std::vector<bool> dropped = axis_set(axes, x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!dropped[axis]) {
      shape.push_back(x.dim(axis));
    } else if (!x.builder->symbols().equal(x.dim(axis), 1)) {
      fail(ErrorCode::InvalidModel, "cannot squeeze axis {}, of size {}", axis, x.builder->symbols().hint(x.dim(axis)));
    }
  }
  return reshape(x, std::move(shape));
}

Var unsqueeze(Var x, const Dims& axes) {
  Shape shape;
  int next = 0;
  for (const bool added : axis_set(axes, x.rank() + static_cast<int>(axes.size())))
    shape.push_back(added ? 1 : x.dim(next++));
  return reshape(x, std::move(shape));
}

Var view(Var x, View view, Shape shape) {
  expect_tensor(x);
  if (x.dtype() == DType::String) {
    if (shape == x.shape() && keeps_order(view, shape, shape)) return x;
    return move_strings({x}, [&](const auto& indices) { return ops::view(indices[0], view, shape); });
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (x.builder->symbols().less(shape[axis], 0)) fail(ErrorCode::InvalidModel, "axis {} gets a negative size", axis);
    if (shape[axis] == 1 || view.source[axis] < 0) view.step[axis] = 1;
  }
  if (keeps_order(view, x.shape(), shape)) return reshape(x, std::move(shape));
  if (const View* inner = x.made_by<View>()) {
    if (auto composed = compose(view, *inner)) return ops::view(x.operand(0), std::move(*composed), std::move(shape));
  }
  return x.builder->add(std::move(view), {x}, {x.dtype(), std::move(shape)});
}

Var transpose(Var x, const Dims& permutation) {
  if (permutation.size() != x.rank()) {
    fail(ErrorCode::InvalidModel, "a permutation of {} axes does not fit rank {}", permutation.size(), x.rank());
  }
  axis_set(permutation, x.rank());  // throws if an axis is repeated or out of range
  View moved = identity_view(x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    moved.source[axis] = normalize_axis(permutation[axis], x.rank());
    shape.push_back(x.dim(permutation[axis]));
  }
  return view(x, std::move(moved), std::move(shape));
}

Var swap_axes(Var x, int64_t first, int64_t second) {
  Dims permutation = all_axes(x.rank());
  std::swap(permutation[normalize_axis(first, x.rank())], permutation[normalize_axis(second, x.rank())]);
  return transpose(x, permutation);
}

Var move_axis(Var x, int64_t from, int64_t to) {
  Dims permutation = all_axes(x.rank());
  permutation.erase(permutation.begin() + normalize_axis(from, x.rank()));
  permutation.insert(permutation.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, permutation);
}

Var slice(Var x, int64_t axis, const Size& start, const Size& count, int64_t step) {
  const int along = normalize_axis(axis, x.rank());
  View part = identity_view(x.rank());
  part.start[along] = start;
  // A step past the largest size is never taken.
  part.step[along] = std::abs(static_cast<double>(step)) > kMaxDimension ? 1 : step;
  Shape shape = x.shape();
  shape[along] = count;
  return view(x, std::move(part), std::move(shape));
}

Var flip(Var x, int64_t axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Var broadcast_to(Var x, const Shape& shape) {
  x = conform(x, shape);
  View repeated = identity_view(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != shape[axis]) repeated.source[axis] = -1;
  }
  return view(x, std::move(repeated), shape);
}

Var pad(Var x, const Shape& before, const Shape& after, Var fill) {
  expect_same_type(x, fill);
  if (before.size() != x.rank() || after.size() != x.rank())
    fail(ErrorCode::InvalidModel, "the pads do not fit rank {}", x.rank());
  if (x.dtype() == DType::String) {
    return move_strings({x, fill}, [&](const auto& indices) { return pad(indices[0], before, after, indices[1]); });
  }
  Symbols& symbols = x.builder->symbols();
  fill = reshape(fill, {});
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] += before[axis] + after[axis];
    if (symbols.less(shape[axis], 0)) fail(ErrorCode::InvalidModel, "the pads remove more than all of axis {}", axis);
  }
  Pad padding{before};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size first = symbols.less(before[axis], 0) ? -before[axis] : 0;
    const Size count = x.dim(axis) - first + (symbols.less(after[axis], 0) ? after[axis] : 0);
    if (symbols.less(count, 0)) return broadcast_to(fill, shape);
    x = slice(x, axis, first, count);
    padding.before[axis] += first;
  }
  return x.shape() == shape ? x : x.builder->add(std::move(padding), {x, fill}, {x.dtype(), shape});
}

Var concat(const std::vector<Var>& parts, int64_t axis) {
  if (parts.empty()) fail(ErrorCode::InvalidModel, "there is nothing to concatenate");
  for (const Var part : parts) expect_same_type(parts[0], part);
  if (parts[0].dtype() == DType::String)
    return move_strings(parts, [&](const auto& indices) { return concat(indices, axis); });
  const int along = normalize_axis(axis, parts[0].rank());
  Shape shape = parts[0].shape();
  for (const Var part : parts) {
    if (part.rank() != shape.size())
      fail(ErrorCode::InvalidModel, "cannot concatenate ranks {} and {}", shape.size(), part.rank());
    for (int other = 0; other < part.rank(); ++other) {
      if (weight_of(part.dim(other)) < weight_of(shape[other])) shape[other] = part.dim(other);
    }
  }
  shape[along] = 0;
  std::vector<Var> inputs;
  for (Var part : parts) {
    for (int other = 0; other < part.rank(); ++other) {
      if (other != along) part = with_size(part, other, shape[other], "a part");
    }
    shape[along] += part.dim(along);
    if (part.dim(along) != 0) inputs.push_back(part);
  }
  if (inputs.size() <= 1) return inputs.empty() ? parts[0] : inputs[0];
  return parts[0].builder->add(Concat{along}, inputs, {{parts[0].dtype(), shape}})[0];
}

Var gather(Var data, Var indices, int64_t axis) {
  expect_tensor(data);
  expect_tensor(indices);
  if (indices.dtype() != DType::I32 && indices.dtype() != DType::I64) {
    fail(ErrorCode::InvalidModel, "the indices are {}, not int32 or int64", name_of(indices.dtype()));
  }
  if (data.dtype() == DType::String)
    return move_strings({data}, [&](const auto& all) { return gather(all[0], indices, axis); });
  const int along = normalize_axis(axis, data.rank());
  Shape shape = data.shape();
  shape.insert(shape.erase(shape.begin() + along), indices.shape().begin(), indices.shape().end());
  if (indices.constant() && indices.type().elements() == 1) {  // one index that is in range is a slice
    const int64_t index = indices.constant()->tensor().integer_at(0);
    const Size& size = data.dim(along);
    const int64_t from_nearer_end = index < 0 ? -(index + 1) : index;
    if (data.builder->symbols().less(from_nearer_end, size)) {
      return reshape(slice(data, along, index < 0 ? size + index : index, 1), std::move(shape));
    }
  }
  return data.builder->add(Gather{along}, {data, indices}, {data.dtype(), std::move(shape)});
}

Var scatter_rows(Var data, Var indices, Var updates, Combine combine) {
  expect_same_type(data, updates);
  JUMAR_ASSERT(data.rank() == 2 && indices.rank() == 1 && updates.rank() == 2);
  if (data.dtype() == DType::String) {
    if (combine != Combine::Replace) fail(ErrorCode::InvalidModel, "strings cannot be reduced");
    return move_strings({data, updates}, [&](const auto& all) { return scatter_rows(all[0], indices, all[1]); });
  }
  updates = with_size(with_size(updates, 0, indices.dim(0), "the updates"), 1, data.dim(1), "the updates");
  return data.builder->add(Scatter{combine}, {data, cast(indices, DType::I64), updates}, data.type());
}

}  // namespace jumar::ops
