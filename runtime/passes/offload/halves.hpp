#pragma once

#include "runtime/ir/builder.hpp"

namespace jumar::offloading {

/// The value whose last axis the Views `first` and `second` divide between them: into two halves, or into its even and
/// odd elements if `interleaved`. Null if they do not.
Var whole_of(Var first, Var second, bool interleaved);

}  // namespace jumar::offloading
