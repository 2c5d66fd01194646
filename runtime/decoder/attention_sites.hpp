#pragma once

#include "runtime/decoder/token_graph.hpp"

namespace jumar::decoder {

/// One token's attention over a cache.
struct AttentionSite {
  CachedAttention attention;  // but for `stored` and `page_offset`
  int64_t heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  ValueId past_keys = -1;
  ValueId past_values = -1;
  // The operands, each with its heads in order. Those that are absent are -1.
  ValueId query = -1;
  ValueId key = -1;
  ValueId value = -1;
  ValueId sinks = -1;
  Tensor bias;
};

/// By the index of the node that multiplies the softmax's weights by the values. Throws for a product of keys or
/// values that CachedAttention cannot stand for.
std::map<int, AttentionSite> find_attention_sites(const TokenGraph& source);

}  // namespace jumar::decoder
