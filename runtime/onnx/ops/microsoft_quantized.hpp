#pragma once

#include "runtime/onnx/context.hpp"

namespace jumar::frontend {

/// The product of a float `a`, quantised as a whole at run time, and 8-bit weights.
Var dynamic_quantized_matmul(Context& node, Var a, Var b, Var b_scale, Var b_zero_point);
/// The product of two 8-bit matrices, times `scale`. Either zero point may be null.
Var scaled_integer_matmul(Context& node, Var a, Var b, Var a_zero_point, Var b_zero_point, Var scale);

}  // namespace jumar::frontend
