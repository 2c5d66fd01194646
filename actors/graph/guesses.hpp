#pragma once

#include "runtime/compile.hpp"

namespace jumar::actors {

/// Inputs that `next` may get once `slice` has run on `inputs`, to compile it ahead for. The first is the most general:
/// where a plan for it has no guard against the others, they compile nothing more. None where not even a rank is known.
std::vector<std::vector<Value>> guess_inputs(const CompiledSlice& slice, std::span<const int64_t> symbols,
                                             std::span<const Value> inputs, const Continuation& next);

}  // namespace jumar::actors
