#pragma once

#include "runtime/ir/ops.hpp"

// What the shape rules share.

namespace jumar::ops {

/// `shape` as text for an error message, with the sizes of the request that is being compiled.
std::string hinted(const Symbols& symbols, const Shape& shape);

/// `x` in a float type fit for several steps of arithmetic: narrow floats become F32, and integers F64.
Var widened(Var x);

/// Rounds floats to the nearest even whole number, adds `offset` if given, and clamps to the integer type `dtype`.
Var saturate_to(Var x, DType dtype, Var offset = {});
/// `x` minus its zero point, computed in `dtype`. The zero point may be null.
Var minus_zero_point(Var x, Var zero_point, DType dtype);

/// Throws unless `x` is a tensor of real numbers or of Bool.
void expect_number(Var x);
/// Throws unless `dtype` is a type of real numbers, or Bool.
void expect_number_type(DType dtype);
/// Throws unless `x` is a tensor.
void expect_tensor(Var x);
/// Throws unless both are tensors of one type.
void expect_same_type(Var a, Var b);

/// `x` in `shape`'s rank, with each size spelled as the constant 1 or as `shape`'s. Throws if it does not broadcast.
Var conform(Var x, const Shape& shape);
/// `x` with its size along `axis` spelled as `size`. Throws, naming `what`, if they differ.
Var with_size(Var x, int axis, const Size& size, std::string_view what);

/// Applies a rule that only moves elements to strings, by applying it to their indices.
Var move_strings(const std::vector<Var>& strings, const std::function<Var(const std::vector<Var>& indices)>& rule);

}  // namespace jumar::ops
