#pragma once

#include "runtime/ir/builder.hpp"

namespace jumar {

/// Softmax, Normalize or Attention.
bool is_composite(const Op& op);

/// A composite's work in other primitives, with 16-bit floats summed in F32. Attention's expansion holds a Softmax.
Var expand_composite(const Op& op, std::span<const Var> inputs);

/// `graph` with every composite expanded, but for those that `keep` accepts.
Graph expand_composites(const Graph& graph, const PassContext& context,
                        const std::function<bool(const Kernel&)>& keep = {});

}  // namespace jumar
