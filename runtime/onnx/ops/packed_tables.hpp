#pragma once

#include "runtime/onnx/context.hpp"

// What the operators with packed weights share. Their weights are repacked once, when a plan is compiled.

namespace jumar::frontend {

/// The type of the unsigned numbers that are packed into bytes, `bits` each.
DType packed_type(int64_t bits);

/// `x`, which must have `elements` elements. If it is no constant, other values compile again. Null if `x` is null.
ConstantPtr table_of(Context& node, Var x, const Size& elements, std::string_view what);

/// The key of a constant that the function `recipe` makes from `sources`, which may be null.
Digest recipe_key(std::string_view recipe, const Dims& settings, std::initializer_list<ConstantPtr> sources);

}  // namespace jumar::frontend
