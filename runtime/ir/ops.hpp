#pragma once

#include "runtime/ir/builder.hpp"

// The primitives' shape rules, and short compositions of them. Each checks its operands and throws
// ErrorCode::InvalidModel with their shapes. Axes may be negative. Elementwise operands broadcast as in NumPy.
// Strings work in reshape, the views, pad, concat, gather, scatter_rows, select and equal.

namespace jumar::ops {

/// `axis` in [0, rank); throws if it is outside [-rank, rank).
int normalize_axis(int64_t axis, int rank);

Var scalar(Builder& builder, DType dtype, double value);
Var scalar_like(Var like, double value);
Var full(Builder& builder, DType dtype, const Shape& shape, double value);
/// A rank-1 I64 tensor.
Var sizes(Builder& builder, std::vector<Size> values);
/// A rank-0 tensor of any real type.
Var size_scalar(Builder& builder, const Size& value, DType dtype = DType::I64);
Var iota(Builder& builder, DType dtype, const Shape& shape, int64_t axis = 0);
/// The one value of a constant whose elements are all equal, if it is small enough to be worth reading.
std::optional<double> uniform_value(Var x);

Var unary(UnaryOp op, Var x);
Var binary(BinaryOp op, Var a, Var b);
Var binary(BinaryOp op, Var a, double b);
Var binary(BinaryOp op, double a, Var b);
Var select(Var condition, Var if_true, Var if_false);
Var cast(Var x, DType dtype, Cast mode = {});
/// The same bits as a type of the same width.
Var bitcast(Var x, DType dtype);

/// With an empty list of axes, it reduces nothing.
Var reduce(ReduceOp op, Var x, const Dims& axes, bool keep_dims = true);
/// Sums 16-bit floats in F32.
Var mean(Var x, const Dims& axes, bool keep_dims = true);

Var reshape(Var x, Shape shape);
Var squeeze(Var x, const Dims& axes);
/// `axes` are positions in the result.
Var unsqueeze(Var x, const Dims& axes);
/// Composes with the view that made `x`, and becomes a reshape or nothing where it moves no element.
Var view(Var x, View view, Shape shape);
Var transpose(Var x, const Dims& permutation);
Var swap_axes(Var x, int64_t first, int64_t second);
Var move_axis(Var x, int64_t from, int64_t to);
/// `count` elements from `start`. The caller has clamped both; `step` may be negative.
Var slice(Var x, int64_t axis, const Size& start, const Size& count, int64_t step = 1);
Var flip(Var x, int64_t axis);
Shape broadcast_shapes(Symbols& symbols, const Shape& a, const Shape& b);
/// Only `x` is broadcast, so the result has exactly `shape`.
Var broadcast_to(Var x, const Shape& shape);
/// Negative pads crop. `fill` has one element.
Var pad(Var x, const Shape& before, const Shape& after, Var fill);
Var concat(const std::vector<Var>& parts, int64_t axis);
Var gather(Var data, Var indices, int64_t axis = 0);
Var scatter_rows(Var data, Var indices, Var updates, Combine combine = Combine::Replace);
Var cumulative(ReduceOp op, Var x, int64_t axis, bool exclusive = false, bool reverse = false);
std::vector<Var> top_k(Var x, const Size& k, int64_t axis, bool largest = true);

/// As NumPy's matmul. Give both zero points or neither.
Var matmul(Var a, Var b, Var a_zero_point = {}, Var b_zero_point = {});
/// For a transposed convolution, `pads_after` is what is cropped from the end, less any output padding.
Var conv(Var x, Var w, Conv conv, const Shape& pads_after, Var x_zero_point = {}, Var w_zero_point = {});
/// With `ceil_mode`, a last window that would start in the end padding is dropped.
Var pool(Var x, Pool pool, bool ceil_mode = false);

Var softmax(Var x, int64_t axis);
Var normalize(Var x, Var scale, Var bias, Normalize normalize);
Var attention(Var q, Var k, Var v, Var mask, float scale, bool zero_nan_rows = false);
/// The zero point may be null. On constants, these two give a constant; see DequantizedWeights.
Var quantize(Var x, Var scale, Var zero_point, DType dtype, Quantize mode = {});
Var dequantize(Var x, Var scale, Var zero_point, DType dtype);

/// An output that is not `sized` ends the slice, so it must be an output of the ONNX node itself.
std::vector<Var> host_call(Builder& builder, std::string name, Attributes attributes, const std::vector<Var>& inputs,
                           std::vector<Type> outputs);

/// Gets the body's carried values, rows and captured values; returns the next carried values, then the rows to stack.
using ScanBody = std::function<std::vector<Var>(std::span<const Var> carried, std::span<const Var> rows,
                                                std::span<const Var> captured)>;
/// One Loop over axis 0 of `scanned`. Returns the last carried values, then the stacked ones. The body has a builder of
/// its own, so it reads outer values only through `captured`.
std::vector<Var> scan(const std::vector<Var>& carried, const std::vector<Var>& scanned,
                      const std::vector<Var>& captured, bool reverse, const ScanBody& body);

}  // namespace jumar::ops

namespace jumar {

// clang-format off
inline Var operator+(Var a, Var b) { return ops::binary(BinaryOp::Add, a, b); }
inline Var operator-(Var a, Var b) { return ops::binary(BinaryOp::Sub, a, b); }
inline Var operator*(Var a, Var b) { return ops::binary(BinaryOp::Mul, a, b); }
inline Var operator/(Var a, Var b) { return ops::binary(BinaryOp::Div, a, b); }
inline Var operator+(Var a, double b) { return ops::binary(BinaryOp::Add, a, b); }
inline Var operator-(Var a, double b) { return ops::binary(BinaryOp::Sub, a, b); }
inline Var operator*(Var a, double b) { return ops::binary(BinaryOp::Mul, a, b); }
inline Var operator/(Var a, double b) { return ops::binary(BinaryOp::Div, a, b); }
inline Var operator+(double a, Var b) { return ops::binary(BinaryOp::Add, a, b); }
inline Var operator-(double a, Var b) { return ops::binary(BinaryOp::Sub, a, b); }
inline Var operator*(double a, Var b) { return ops::binary(BinaryOp::Mul, a, b); }
inline Var operator/(double a, Var b) { return ops::binary(BinaryOp::Div, a, b); }
inline Var operator-(Var x) { return ops::unary(UnaryOp::Neg, x); }
// clang-format on

}  // namespace jumar
