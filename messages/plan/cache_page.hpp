#pragma once

#include <jumar/dtype.hpp>

// The pages that CachedAttention keeps keys and values in. A page holds the same few tokens for every layer.

namespace jumar {

constexpr int64_t kPageTokens = 32;

constexpr int64_t pages_for(int64_t tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

/// One head's part of a page: keys as [key_size, kPageTokens], so that vectors run along the tokens, then values as
/// [kPageTokens, value_stride]. With I8, an F32 scale for each key follows, and then one for each value.
struct CachedHead {
  /// Rows of values are padded to whole vectors.
  static constexpr int64_t kValueAlignment = 16;
  static constexpr int64_t kAlignment = 64;

  CachedHead(DType stored, int64_t key_size, int64_t value_size)
      : value_stride((value_size + kValueAlignment - 1) / kValueAlignment * kValueAlignment),
        values(key_size * kPageTokens * bits_of(stored) / 8),
        key_scales(values + value_stride * kPageTokens * bits_of(stored) / 8),
        value_scales(key_scales + (stored == DType::I8 ? kPageTokens * sizeof(float) : 0)),
        bytes((2 * value_scales - key_scales + kAlignment - 1) / kAlignment * kAlignment) {}

  int64_t value_stride;  // in elements
  // Offsets in bytes. The keys come first.
  int64_t values;
  int64_t key_scales;
  int64_t value_scales;
  int64_t bytes;
};

}  // namespace jumar
