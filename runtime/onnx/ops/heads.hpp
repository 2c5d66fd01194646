#pragma once

#include "runtime/onnx/context.hpp"

// What the attention operators share. Inside them, heads are [batch, heads, length, size].

namespace jumar::frontend {

/// From [batch, length, heads * size], and back.
Var split_heads(Var x, int64_t heads);
Var merge_heads(Var x);

/// [batch, groups, members, length, size], where a group shares one head of keys and values. A single head serves all
/// groups, and a null `x` stays null.
Var grouped(Var x, const Size& groups);

/// One over the root of the head size.
float default_scale(Var q);

}  // namespace jumar::frontend
