#pragma once

#include "runtime/onnx/context.hpp"

namespace jumar::frontend {

/// Numbers in [0, 1), new on each run: in F64 if that is `dtype`, else in F32. It reads the node's `seed` attribute.
Var random_uniform(Context& node, DType dtype, const Shape& shape);

}  // namespace jumar::frontend
