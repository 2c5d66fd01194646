#pragma once

#include <functional>
#include <span>

#include <jumar/dtype.hpp>

#include "messages/base/digest.hpp"
#include "messages/base/pages.hpp"

namespace jumar {

/// What one pass over a weight's bytes finds.
struct Content {
  /// It is made from the digests of fixed pieces, so that threads can share the work. Their number does not change it.
  Digest digest;
  /// A 16-bit type that holds every element exactly, or Undefined.
  DType half_type = DType::Undefined;
};

Content content_of(DType dtype, std::span<const std::byte> bytes);

/// Fills `to` with a weight's bytes from `first` on. Several threads may call it at once.
using ReadBytes = std::function<void(size_t first, std::span<std::byte> to)>;

/// Reads a weight of `size` bytes, and looks at each piece while it is still in cache. The bytes are kept in `memory`,
/// unless that is null.
Content read_content(DType dtype, size_t size, const ReadBytes& read, std::byte* memory, Spread spread);

}  // namespace jumar
