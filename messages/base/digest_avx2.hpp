#pragma once

#include <memory>

#include "messages/base/digest.hpp"

namespace jumar {

/// digest_bytes() of bytes that come in pieces.
class Hasher {
 public:
  Hasher();

  void add(std::span<const std::byte> piece);
  Digest digest() const;

 private:
  std::shared_ptr<void> state_;
};

/// XXH3_128bits_update, from a source that is compiled for AVX2. The packaged library stops at SSE2, at half the speed.
void update_xxh3_with_avx2(void* state, const void* data, size_t size);

}  // namespace jumar
