#include "messages/base/digest.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <array>

#include "messages/base/digest_avx2.hpp"

namespace jumar {

Digest digest_bytes(std::span<const std::byte> bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    Digest digest;
    xxh3_with_avx2(bytes.data(), bytes.size(), digest.low, digest.high);
    return digest;
  }
#endif
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

Digest digest_text(std::string_view text) { return digest_bytes(std::as_bytes(std::span(text))); }

Digest combine(Digest first, Digest second) {
  const std::array both = {first, second};
  return digest_bytes(std::as_bytes(std::span(both)));
}

std::string to_hex(Digest digest) { return fmt::format("{:016x}{:016x}", digest.high, digest.low); }

}  // namespace jumar
