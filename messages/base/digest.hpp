#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace jumar {

/// A 128-bit content hash (XXH3). Equal digests are taken as equal content.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  auto operator<=>(const Digest&) const = default;
};

Digest digest_bytes(std::span<const std::byte> bytes);
Digest digest_text(std::string_view text);
/// Depends on the order of its arguments.
Digest combine(Digest first, Digest second);
std::string to_hex(Digest digest);

struct DigestHash {
  size_t operator()(const Digest& digest) const { return digest.low; }
};

}  // namespace jumar
