#pragma once

#include "runtime/onnx/context.hpp"

namespace jumar::frontend {

/// An attribute with `length` values, each `least` or more, which is also their default.
Dims per_axis(Context& node, std::string_view name, size_t length, int64_t least);

/// `y` plus a value for each channel, unless `bias` is null.
Var with_bias(Var y, Var bias);

/// `x` convolved with `w` under the node's attributes, which are those of Conv. Give both zero points or neither.
Var convolve(Context& node, Var x, Var w, Var x_zero_point = {}, Var w_zero_point = {});

}  // namespace jumar::frontend
