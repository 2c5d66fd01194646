#pragma once

#include "runtime/decoder/attention_sites.hpp"
#include "runtime/decoder/recurrences.hpp"

namespace jumar::decoder {

/// Builds the work of `source` for many tokens at once, with CachedAttention at its `sites` and loops for its
/// `recurrences`. It takes the inputs and returns the outputs of PagedDecoder::step.
std::vector<Var> build_step(Builder& builder, const TokenGraph& source, const std::map<int, AttentionSite>& sites,
                            const std::vector<Recurrence>& recurrences, std::span<const Var> inputs,
                            bool narrows_last_attention);

}  // namespace jumar::decoder
