#include "runtime/onnx/ops/random.hpp"
#include "runtime/onnx/registry.hpp"

namespace jumar::frontend {

void add_irregular_operators(Registry&) {}

Var random_uniform(Context&, DType, const Shape&) { fail(ErrorCode::Unsupported, "random numbers are not supported"); }

}  // namespace jumar::frontend
