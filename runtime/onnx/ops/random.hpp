#pragma once

#include "runtime/onnx/context.hpp"

namespace jumar::frontend {

/// Fresh numbers in [0, 1) on every run. It reads the node's `seed`.
Var random_uniform(Context& node, DType dtype, const Shape& shape);

}  // namespace jumar::frontend
