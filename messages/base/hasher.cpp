#include "messages/base/hasher.hpp"

#define XXH_INLINE_ALL  // so that the state has the layout that hasher_avx2.cpp expects
#include <xxhash.h>

#include <new>

namespace jumar {

Hasher::Hasher() : state_(XXH3_createState(), XXH3_freeState) {
  if (XXH3_128bits_reset(static_cast<XXH3_state_t*>(state_.get())) != XXH_OK) throw std::bad_alloc();
}

void Hasher::add(std::span<const std::byte> piece) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return update_xxh3_with_avx2(state_.get(), piece.data(), piece.size());
#endif
  XXH3_128bits_update(static_cast<XXH3_state_t*>(state_.get()), piece.data(), piece.size());
}

Digest Hasher::digest() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(static_cast<const XXH3_state_t*>(state_.get()));
  return {hash.low64, hash.high64};
}

}  // namespace jumar
