#include "messages/base/digest_avx2.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

void jumar::xxh3_with_avx2(const void* data, size_t size, uint64_t& low, uint64_t& high) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  low = hash.low64;
  high = hash.high64;
}
