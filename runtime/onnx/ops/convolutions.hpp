#pragma once

#include "runtime/onnx/context.hpp"

namespace jumar::frontend {

/// `x` convolved with `w` under the node's attributes, which are those of Conv. Give both zero points or neither.
Var convolve(Context& node, Var x, Var w, Var x_zero_point = {}, Var w_zero_point = {});

}  // namespace jumar::frontend
