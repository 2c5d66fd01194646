#pragma once

#include "runtime/compile.hpp"

namespace jumar::actors {

/// Guesses the inputs that `next` may get once `slice` has run on `inputs`, so that it can be compiled ahead. The first
/// guess is the most general, so its plan often serves the others too. Returns none if not even a rank is known.
std::vector<std::vector<Value>> guess_inputs(const CompiledSlice& slice, std::span<const int64_t> symbols,
                                             std::span<const Value> inputs, const Continuation& next);

}  // namespace jumar::actors
