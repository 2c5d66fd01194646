#define XXH_INLINE_ALL
#include <xxhash.h>

#include "messages/base/hasher.hpp"

void jumar::update_xxh3_with_avx2(void* state, const void* data, size_t size) {
  XXH3_128bits_update(static_cast<XXH3_state_t*>(state), data, size);
}
