#include "messages/values/content.hpp"

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "messages/values/half_scan.hpp"

namespace jumar {
namespace {

constexpr size_t kPieceBytes = 128 << 10;

/// The number of pieces that start within the first `bytes`.
size_t pieces_in(size_t bytes) { return (bytes + kPieceBytes - 1) / kPieceBytes; }

Digest digest_of_pieces(std::span<const Digest> pieces) { return digest_bytes(std::as_bytes(pieces)); }

}  // namespace

Content content_of(DType dtype, std::span<const std::byte> bytes) {
  std::vector<Digest> digests;
  HalfScan scan(dtype);
  for (size_t first = 0; first < bytes.size(); first += kPieceBytes) {
    const std::span piece = bytes.subspan(first, std::min(kPieceBytes, bytes.size() - first));
    digests.push_back(digest_bytes(piece));
    scan.add(piece);
  }
  return {digest_of_pieces(digests), scan.half_type()};
}

Content read_content(DType dtype, size_t size, const ReadBytes& read, std::byte* memory, Spread spread) {
  std::vector<Digest> digests(pieces_in(size));
  HalfScan whole_scan(dtype);
  std::mutex scan_mutex;
  spread(size, [&](size_t part_begin, size_t part_size) {
    const auto buffer = std::make_unique_for_overwrite<std::byte[]>(memory ? 0 : kPieceBytes);
    HalfScan scan(dtype);
    for (size_t index = pieces_in(part_begin); index < pieces_in(part_begin + part_size); ++index) {
      const size_t first = index * kPieceBytes;
      const std::span piece(memory ? memory + first : buffer.get(), std::min(kPieceBytes, size - first));
      read(first, piece);
      digests[index] = digest_bytes(piece);
      scan.add(piece);
    }
    const std::lock_guard lock(scan_mutex);
    whole_scan.merge(scan);
  });
  return {digest_of_pieces(digests), whole_scan.half_type()};
}

}  // namespace jumar
