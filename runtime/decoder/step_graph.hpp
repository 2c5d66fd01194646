#pragma once

#include "runtime/decoder/attention_sites.hpp"
#include "runtime/ir/builder.hpp"

namespace jumar::decoder {

/// Builds the work of `source` for many tokens at once, with CachedAttention at its `sites`, and returns the logits.
/// `inputs` are in the order of StepInput.
Var build_step(Builder& builder, const TokenGraph& source, const std::map<int, AttentionSite>& sites,
               std::span<const Var> inputs);

}  // namespace jumar::decoder
