#pragma once

#include "runtime/ir/operands.hpp"
#include "runtime/onnx/context.hpp"

// Steps that several families share.

namespace jumar::frontend {

using ops::saturate_to;
using ops::widened;

Var less(Var a, Var b);
Var equal(Var a, Var b);
Var clamp(Var x, double low, double high);

/// The axes from `first` up to `end`.
Dims axis_range(int first, int end);
Shape sizes_between(Var x, int first, int end);
Shape joined(Shape front, const Shape& back);
/// The elements of `x` along `axis` of a tensor of `rank`, ready to broadcast.
Var along(Var x, int axis, int rank);
/// The indices below `count`, as I64, along `axis` of a tensor of `rank`.
Var positions(Builder& builder, const Size& count, int axis, int rank);
/// Element `index` of `axis`, without that axis.
Var element_at(Var x, int64_t axis, int64_t index);
/// `total` over `parts`; throws, naming `what`, if it leaves a remainder.
Size divide_evenly(Symbols& symbols, const Size& total, const Size& parts, std::string_view what);

enum class Repeat : uint8_t { Whole, EachElement };
/// `x` repeated `counts[axis]` times along each axis.
Var repeated(Var x, const Shape& counts, Repeat how);

/// A list that is the attribute `name` before opset `since`, and the input `index` from then on.
std::optional<Shape> moved_list(Context& node, std::string_view name, size_t index, int since);
/// The same for axes, which are pinned.
std::optional<Dims> moved_axes(Context& node, size_t index, int since);

/// A HostCall with one output.
Var host_call(Context& node, std::string name, const std::vector<Var>& inputs, Type output, Attributes attributes = {});
/// Of a tensor whose shape depends on data.
Type unsized(DType dtype);

/// Each of these returns `x`, or throws with `what` as its name. A null `x` passes.
Var with_rank(Var x, int rank, std::string_view what);
Var with_dtype(Var x, DType dtype, std::string_view what);
/// The result has exactly `shape`, which guards hold equal to x's own.
Var with_shape(Var x, const Shape& shape, std::string_view what);

/// F64 for F64, and F32 for the other floats. Throws for any other type.
DType working_type(Var x);
/// `x` cut, or padded with zeros, at the end of `axis`.
Var resized(Var x, int64_t axis, const Size& size);
/// `x`, or `x + addend` unless that is null.
Var plus(Var x, Var addend);
Var integers(Builder& builder, const Dims& values);
/// Throws ErrorCode::Unsupported if `used`.
void refuse_if(bool used, std::string_view what);

}  // namespace jumar::frontend
