#pragma once

#include "hal/cpu/range.hpp"
#include "messages/plan/cache_page.hpp"
#include "messages/plan/op.hpp"

// The vector work of CachedAttention. Keys are taken in segments that start at fixed positions. Each segment is summed
// on its own, and the sums are merged in order. A query's result is therefore the same, bit for bit, however the
// queries are grouped and whichever threads take the segments.

namespace jumar::hal::cpu {

constexpr int64_t kSegmentKeys = 256;
/// Rows of scores are longer than a segment, so that they fall into different cache sets.
constexpr int64_t kScoreStride = kSegmentKeys + 16;

/// One head of one conversation in the cache.
struct PagedHead {
  std::byte* first = nullptr;  // the head's place in page 0
  int64_t page_bytes = 0;
  const int32_t* pages = nullptr;
  const CachedHead* layout = nullptr;
  int64_t key_size = 0;
  int64_t value_size = 0;

  std::byte* page_of(int64_t position) const { return first + pages[position / kPageTokens] * page_bytes; }
};

struct Query {
  const float* values = nullptr;
  Range keys;                   // the positions that it sees
  const float* bias = nullptr;  // for the position keys.begin and those after it
};

/// A softmax-weighted sum over some keys, before the division. It lies in scratch as floats, with the sum behind it.
struct PartialSum {
  static constexpr int64_t kHeaderFloats = 16;
  /// The `peak` of a sum over no keys. It is finite, so that differences of peaks are never NaN.
  static constexpr float kNoPeak = -1e37F;

  float* floats;

  /// Each key's weight is 2 to the power of: its score in units of ln 2, less this.
  float& peak() const { return floats[0]; }
  float& total_weight() const { return floats[1]; }
  float* values() const { return floats + kHeaderFloats; }
};

/// Queries that share a head, over one segment of its keys.
struct SegmentWork {
  const CachedAttention* attention = nullptr;
  PagedHead head;
  std::span<const Query> queries;  // neither end of their keys goes down from one to the next
  int64_t first_key = 0;           // a multiple of kSegmentKeys
  float* scores = nullptr;         // kScoreStride for each query
  float* partial_sums = nullptr;   // one for each query
  int64_t partial_stride = 0;
};

struct PagedFunctions {
  void (*append)(const PagedHead& head, int64_t position, const float* key, const float* value);
  void (*sum_segment)(const SegmentWork& work);
  /// Adds `part` to `whole`. Both have `width` values, which fill whole vectors.
  void (*merge)(PartialSum part, PartialSum whole, int64_t width);
};

PagedFunctions paged_functions(DType stored);

}  // namespace jumar::hal::cpu
