#include <algorithm>

#include "messages/values/fail.hpp"
#include "runtime/ir/composites.hpp"
#include "runtime/ir/operands.hpp"
#include "runtime/ir/quantization.hpp"

// Matrix products, sliding windows and composites.

namespace jumar::ops {
namespace {

/// Adds a composite whose result has its first input's type. On a constant it is expanded, since only its parts fold.
Var add_or_fold(const Op& composite, const std::vector<Var>& inputs) {
  const Var x = inputs[0];
  if (x.constant()) return expand_composite(composite, inputs, x.type())[0];
  return x.builder->add(composite, inputs, {x.type()})[0];
}

void expect_float(Var x) {
  expect_tensor(x);
  if (!is_float(x.dtype())) fail(ErrorCode::InvalidModel, "expected floats, got {}", name_of(x.dtype()));
}

/// Checks the operands' types, and gives that of their product.
DType product_type(Var a, Var b) {
  expect_tensor(a);
  expect_tensor(b);
  if (is_byte(a.dtype()) && is_byte(b.dtype())) return DType::I32;
  expect_same_type(a, b);
  if (!is_float(a.dtype()) && !is_integer(a.dtype()))
    fail(ErrorCode::InvalidModel, "cannot multiply {}", name_of(a.dtype()));
  return a.dtype();
}

/// The operands, with their zero points if any. The second may have one for each of `channels`.
std::vector<Var> with_zero_points(Var a, Var b, Var a_zero_point, Var b_zero_point, const Size& channels) {
  if (!a_zero_point) return {a, b};
  expect_same_type(a, a_zero_point);
  expect_same_type(b, b_zero_point);
  const bool shared = a.builder->symbols().equal(b_zero_point.type().elements(), 1);
  return {a, b, reshape(a_zero_point, {}), reshape(b_zero_point, shared ? Shape{} : Shape{channels})};
}

Shape batch_of(Var x) { return {x.shape().begin(), x.shape().end() - 2}; }

Shape with_matrix(Shape batch, const Size& rows, const Size& columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

Var conform_batch(Var x, const Shape& batch) { return conform(x, with_matrix(batch, x.dim(-2), x.dim(-1))); }

void check_window(Var x, const Window& window, const Shape& kernel, const Shape& pads_after) {
  const size_t axes = std::max(x.rank(), 3) - 2;
  if (x.rank() < 3 || kernel.size() != axes || window.strides.size() != axes || window.dilations.size() != axes ||
      window.pads_before.size() != axes || pads_after.size() != axes) {
    fail(ErrorCode::InvalidModel, "the kernel, strides, dilations and pads do not fit an input of rank {}", x.rank());
  }
  for (size_t axis = 0; axis < axes; ++axis) {
    if (window.strides[axis] < 1 || window.dilations[axis] < 1 || x.builder->symbols().less(kernel[axis], 1)) {
      fail(ErrorCode::InvalidModel, "the kernel, strides and dilations must be positive");
    }
  }
}

Size span_of(const Window& window, size_t axis, const Size& kernel) {
  return (kernel - 1) * window.dilations[axis] + 1;
}

Size checked_extent(Var x, size_t axis, const Size& extent) {
  if (x.builder->symbols().less(extent, 0))
    fail(ErrorCode::InvalidModel, "the window does not fit along axis {}", axis + 2);
  return extent;
}

}  // namespace

Var matmul(Var a, Var b, Var a_zero_point, Var b_zero_point) {
  const DType dtype = product_type(a, b);
  if (a.rank() == 0 || b.rank() == 0) fail(ErrorCode::InvalidModel, "a matrix product takes no scalar");
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1}), a_zero_point, b_zero_point), {-1});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b, a_zero_point, b_zero_point), {-2});
  const Size inner = a.dim(-1).is_constant() ? a.dim(-1) : b.dim(-2);
  a = with_size(a, -1, inner, "the first matrix");
  b = with_size(b, -2, inner, "the second matrix");
  const Shape batch = broadcast_shapes(a.builder->symbols(), batch_of(a), batch_of(b));
  a = conform_batch(a, batch);
  if (b.rank() > 2) b = conform_batch(b, batch);
  return a.builder->add(MatMul{}, with_zero_points(a, b, a_zero_point, b_zero_point, b.dim(-1)),
                        {{dtype, with_matrix(batch, a.dim(-2), b.dim(-1))}})[0];
}

Var conv(Var x, Var w, Conv conv, const Shape& pads_after, Var x_zero_point, Var w_zero_point) {
  const DType dtype = product_type(x, w);
  if (w.rank() != x.rank() || x.rank() < 3)
    fail(ErrorCode::InvalidModel, "the input and the weights need one rank, of 3 or more");
  const Window& window = conv.window;
  check_window(x, window, {w.shape().begin() + 2, w.shape().end()}, pads_after);
  if (conv.groups < 1 || !x.builder->symbols().equal(floor_mod(w.dim(0), conv.groups), 0)) {
    fail(ErrorCode::InvalidModel, "the weights do not divide into {} groups", conv.groups);
  }
  x = with_size(x, 1, conv.transposed ? w.dim(0) : w.dim(1) * conv.groups, "the input");
  Shape shape = {x.dim(0), conv.transposed ? w.dim(1) * conv.groups : w.dim(0)};
  for (size_t axis = 0; axis + 2 < x.rank(); ++axis) {
    const Size& size = x.shape()[axis + 2];
    const Size reach = span_of(window, axis, w.shape()[axis + 2]) - window.pads_before[axis] - pads_after[axis];
    const int64_t stride = window.strides[axis];
    shape.push_back(
        checked_extent(x, axis, conv.transposed ? (size - 1) * stride + reach : floor_div(size - reach, stride) + 1));
  }
  return x.builder->add(std::move(conv), with_zero_points(x, w, x_zero_point, w_zero_point, shape[1]),
                        {{dtype, shape}})[0];
}

Var pool(Var x, Pool pool, bool ceil_mode) {
  // Engines have fast kernels only for floats, which hold every byte exactly.
  if (pool.kind == Pool::Kind::Max && is_byte(x.dtype())) {
    const Var largest = ops::pool(cast(x, DType::F32), std::move(pool), ceil_mode);
    return cast(binary(BinaryOp::Max, largest, is_signed(x.dtype()) ? INT8_MIN : 0), x.dtype());
  }
  product_type(x, x);  // throws unless x holds numbers
  const Window& window = pool.window;
  check_window(x, window, shape_of(pool.kernel), pool.pads_after);
  Shape shape = {x.dim(0), x.dim(1)};
  for (size_t axis = 0; axis + 2 < x.rank(); ++axis) {
    const Size end = x.shape()[axis + 2] + window.pads_before[axis];
    const Size room = end + pool.pads_after[axis] - span_of(window, axis, pool.kernel[axis]);
    const int64_t stride = window.strides[axis];
    const Size rounded_up = ceil_div(room, stride);
    Size windows = floor_div(room, stride) + 1;
    if (ceil_mode) {
      windows = min(rounded_up + 1, max(ceil_div(end, stride), rounded_up));
    } else if (stride > 1 && x.builder->symbols().less(room, 0)) {
      // ONNX's shape inference rounds towards zero, so a window that overhangs by less than a stride still counts.
      windows = rounded_up + 1;
    }
    shape.push_back(checked_extent(x, axis, windows));
  }
  return x.builder->add(std::move(pool), {x}, {x.dtype(), std::move(shape)});
}

Var softmax(Var x, int64_t axis) {
  expect_float(x);
  return add_or_fold(Softmax{normalize_axis(axis, x.rank())}, {x});
}

Var normalize(Var x, Var scale, Var bias, Normalize normalize) {
  expect_float(x);
  std::vector<Var> inputs = {x};
  for (const Var parameter : {scale ? scale : scalar_like(x, 1), bias}) {
    if (!parameter) continue;
    expect_same_type(x, parameter);
    inputs.push_back(broadcast_to(parameter, {x.dim(-1)}));
  }
  return add_or_fold(normalize, inputs);
}

Var attention(Var q, Var k, Var v, Var mask, float scale, bool zero_nan_rows) {
  expect_float(q);
  expect_same_type(q, k);
  expect_same_type(q, v);
  k = with_size(k, -1, q.dim(-1), "the keys");
  v = with_size(v, -2, k.dim(-2), "the values");
  q.dim(-2);  // throws below rank 2
  Symbols& symbols = q.builder->symbols();
  const Shape batch = broadcast_shapes(symbols, broadcast_shapes(symbols, batch_of(q), batch_of(k)), batch_of(v));
  std::vector<Var> inputs = {conform_batch(q, batch), conform_batch(k, batch), conform_batch(v, batch)};
  if (mask) {
    expect_same_type(q, mask);
    mask = conform(mask, with_matrix(batch, q.dim(-2), k.dim(-2)));
    // Exporters give a mask of zeros to models that have none.
    if (uniform_value(mask) != 0.0) inputs.push_back(mask);
  }
  return q.builder->add(Attention{scale, zero_nan_rows}, inputs,
                        {{q.dtype(), with_matrix(batch, q.dim(-2), v.dim(-1))}})[0];
}

}  // namespace jumar::ops
