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

/// `x` as [batch, heads, length, size], from that form or from [batch, length, heads * size] with the number of heads
/// in `attribute`.
Var with_heads(Context& node, Var x, std::string_view attribute);

/// The value of an attribute that must be positive.
int64_t head_count(Context& node, std::string_view attribute = "num_heads");

/// One over the root of the head size.
float default_scale(Var q);
/// The attribute `scale` of a com.microsoft operator, where 0 stands for the default.
float scale_or_default(Context& node, Var q);

}  // namespace jumar::frontend
