#include "hal/cpu/attention/paged.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "hal/cpu/simd/targets.hpp"
#include "hal/executor/cache_line.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/attention/paged.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/epilogue/tail-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

/// A tile of sums stays in registers: up to kTileQueries by kVectors.
constexpr int kTileQueries = 6;
constexpr int kVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kStripKeys = kVectors * kWidth;
constexpr float kLargestLevel = 127;

template <class Stored>
constexpr bool kIsQuantized = std::is_same_v<Stored, int8_t>;

template <class Stored>
HWY_INLINE Floats load_stored(const Stored* from) {
  const auto loaded = hn::LoadU(hn::Rebind<Stored, FloatTag>(), from);
  if constexpr (std::is_same_v<Stored, float>) {
    return loaded;
  } else if constexpr (kIsQuantized<Stored>) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, loaded));
  } else {
    return hn::PromoteTo(kFloats, loaded);
  }
}

/// Whether vector number `vector` of a row is the first in its cache line.
template <class Stored>
constexpr bool starts_line(int vector) {
  return vector * kWidth * sizeof(Stored) % kCacheLine == 0;
}

template <class T>
T* at_byte(std::byte* base, int64_t offset) {
  return reinterpret_cast<T*>(base + offset);
}

/// Stores `count` floats `stride` apart, and returns the factor that restores them.
template <class Stored>
float store_row(const float* from, int64_t count, Stored* to, int64_t stride) {
  if constexpr (std::is_same_v<Stored, float>) {
    for (int64_t i = 0; i < count; ++i) to[i * stride] = from[i];
    return 1;
  } else {
    float largest = kLargestLevel;
    if constexpr (kIsQuantized<Stored>) {
      // As bits, NaN is the largest magnitude, so it reaches the scale.
      auto most = hn::Zero(kIntegers);
      for (int64_t i = 0; i < count; i += kWidth) {
        most = hn::Max(most, hn::BitCast(kIntegers, hn::Abs(load_some(from + i, count - i))));
      }
      largest = hwy::BitCastScalar<float>(hn::ReduceMax(kIntegers, most));
    }
    const hn::Rebind<Stored, FloatTag> narrow;
    for (int64_t i = 0; i < count; i += kWidth) {
      const Floats values = load_some(from + i, count - i);
      std::array<Stored, kWidth> narrowed{};
      if constexpr (kIsQuantized<Stored>) {
        const Floats fractions = hn::Div(values, hn::Set(kFloats, largest > 0 ? largest : 1));
        const auto levels = hn::NearestInt(hn::Mul(fractions, hn::Set(kFloats, kLargestLevel)));
        hn::StoreU(hn::DemoteTo(narrow, levels), narrow, narrowed.data());
      } else {
        hn::StoreU(hn::DemoteTo(narrow, values), narrow, narrowed.data());
      }
      for (int64_t lane = 0; lane < std::min(kWidth, count - i); ++lane) to[(i + lane) * stride] = narrowed[lane];
    }
    return largest / kLargestLevel;
  }
}

template <class Stored>
void append(const PagedHead& head, int64_t position, const float* key, const float* value) {
  const CachedHead& layout = *head.layout;
  std::byte* page = head.page_of(position);
  const int64_t slot = position % kPageTokens;
  Stored* value_row = at_byte<Stored>(page, layout.values) + slot * layout.value_stride;
  const float key_scale = store_row(key, head.key_size, at_byte<Stored>(page, 0) + slot, kPageTokens);
  const float value_scale = store_row(value, head.value_size, value_row, 1);
  std::fill(value_row + head.value_size, value_row + layout.value_stride, Stored());
  if constexpr (kIsQuantized<Stored>) {
    at_byte<float>(page, layout.key_scales)[slot] = key_scale;
    at_byte<float>(page, layout.value_scales)[slot] = value_scale;
  }
}

/// The positions in the segment that any of `count` queries from `first` sees.
Range keys_of(const SegmentWork& work, int64_t first, int64_t count) {
  const int64_t begin = std::max(work.queries[first].keys.begin, work.first_key);
  const int64_t end = std::min(work.queries[first + count - 1].keys.end, work.first_key + kSegmentKeys);
  return {begin, std::max(begin, end)};
}

/// The scaled scores of some queries, for kStripKeys keys from `strip`. Lanes past `seen` get arbitrary values.
template <class Stored, int kQueries>
void score_tile(const SegmentWork& work, int64_t first_query, int64_t strip, Range seen) {
  const PagedHead& head = work.head;
  const Stored* keys[kVectors];
  const Stored* upcoming[kVectors];
  std::byte* pages[kVectors];
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    const int64_t key = strip + v * kWidth;
    pages[v] = head.page_of(std::min(key, seen.end - 1));
    keys[v] = at_byte<Stored>(pages[v], 0) + key % kPageTokens;
    // Pages lie too far apart for the CPU to foresee. After the last keys come the first values.
    std::byte* next = strip + kStripKeys < seen.end
                          ? head.page_of(std::min(key + kStripKeys, seen.end - 1))
                          : head.page_of(std::min(seen.begin + v * kWidth, seen.end - 1)) + head.layout->values;
    upcoming[v] = at_byte<Stored>(next, 0) + key % kPageTokens;
  }
  const float* queries[kQueries];
  Floats sums[kQueries][kVectors];
  JUMAR_UNROLLED for (int r = 0; r < kQueries; ++r) {
    queries[r] = work.queries[first_query + r].values;
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(kFloats);
  }

  const int64_t depth = head.key_size;
  for (int64_t d = 0; d < depth; ++d) {
    Floats column[kVectors];
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      column[v] = load_stored(keys[v] + d * kPageTokens);
      // Many queries share the wait for their keys, and have no registers to spare.
      if (kQueries < kTileQueries && (starts_line<Stored>(v) || v * kWidth % kPageTokens == 0)) {
        __builtin_prefetch(upcoming[v] + d * kPageTokens, 0, 2);
      }
    }
    JUMAR_UNROLLED for (int r = 0; r < kQueries; ++r) {
      const Floats x = hn::Set(kFloats, queries[r][d]);
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(x, column[v], sums[r][v]);
    }
  }

  float* scores = work.scores + first_query * kScoreStride + (strip - work.first_key);
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    Floats scale = hn::Set(kFloats, work.attention->scale);
    if constexpr (kIsQuantized<Stored>) {
      const float* scales = at_byte<float>(pages[v], head.layout->key_scales) + (strip + v * kWidth) % kPageTokens;
      scale = hn::Mul(scale, hn::LoadU(kFloats, scales));
    }
    JUMAR_UNROLLED for (int r = 0; r < kQueries; ++r) {
      hn::Store(hn::Mul(sums[r][v], scale), kFloats, scores + r * kScoreStride + v * kWidth);
    }
  }
}

HWY_INLINE Floats weights_for(const float* scores, Floats peak) {
  return power_of_two(hn::MulSub(hn::Load(kFloats, scores), hn::Set(kFloats, kLog2E), peak));
}

/// The places in the segment of the whole vectors that cover `keys`. Vectors at fixed places keep the order of each sum
/// the same.
Range whole_vectors(const SegmentWork& work, Range keys) {
  if (keys.size() == 0) return {};
  return {(keys.begin - work.first_key) / kWidth * kWidth, round_up(keys.end - work.first_key, kWidth)};
}

/// Among a query's scores in `vectors`, makes those of the keys that it does not see minus infinity.
HWY_INLINE void hide_unseen(const SegmentWork& work, int64_t index, Range vectors) {
  float* scores = work.scores + index * kScoreStride;
  const Range keys = work.queries[index].keys;
  const int64_t begin = std::clamp(keys.begin - work.first_key, vectors.begin, vectors.end);
  const int64_t end = std::clamp(keys.end - work.first_key, vectors.begin, vectors.end);
  const Floats hidden = hn::Set(kFloats, -INFINITY);
  for (int64_t i = vectors.begin; i < begin; i += kWidth) {
    const auto is_before = hn::FirstN(kFloats, std::min(begin - i, kWidth));
    hn::Store(hn::IfThenElse(is_before, hidden, hn::Load(kFloats, scores + i)), kFloats, scores + i);
  }
  for (int64_t i = end / kWidth * kWidth; i < vectors.end; i += kWidth) {
    const auto is_within = hn::FirstN(kFloats, std::max<int64_t>(end - i, 0));
    hn::Store(hn::IfThenElse(is_within, hn::Load(kFloats, scores + i), hidden), kFloats, scores + i);
  }
}

/// Turns a query's scores into weights. Those in `summed` that the query does not see become 0.
template <class Stored>
void weigh(const SegmentWork& work, int64_t index, Range summed) {
  const Query& query = work.queries[index];
  const PartialSum partial{work.partial_sums + index * work.partial_stride};
  float* scores = work.scores + index * kScoreStride;
  const Range seen = keys_of(work, index, 1);
  const auto in_segment = [&](int64_t key) { return key - work.first_key; };
  if (seen.size() == 0) {
    std::fill_n(scores, kSegmentKeys, 0.0F);
    partial.peak() = PartialSum::kNoPeak;
    partial.total_weight() = 0;
    return;
  }

  const auto [begin, end] = whole_vectors(work, seen);
  if (work.attention->soft_cap > 0) {
    const Floats cap = hn::Set(kFloats, work.attention->soft_cap);
    for (int64_t i = begin; i < end; i += kWidth) {
      hn::Store(hn::Mul(cap, tanh(kFloats, hn::Div(hn::Load(kFloats, scores + i), cap))), kFloats, scores + i);
    }
  }
  for (int64_t key = seen.begin; query.bias != nullptr && key < seen.end; key += kWidth) {
    float* place = scores + in_segment(key);
    const Floats bias = load_some(query.bias + (key - query.keys.begin), seen.end - key);
    store_some(hn::Add(load_some(place, seen.end - key), bias), place, seen.end - key);
  }
  hide_unseen(work, index, {begin, end});

  Floats most = hn::Set(kFloats, PartialSum::kNoPeak);
  for (int64_t i = begin; i < end; i += kWidth) most = hn::Max(most, hn::Load(kFloats, scores + i));
  partial.peak() = hn::ReduceMax(kFloats, most) * kLog2E;
  const Floats peak = hn::Set(kFloats, partial.peak());
  Floats total = hn::Zero(kFloats);
  for (int64_t i = begin; i < end; i += kWidth) {
    Floats weights = weights_for(scores + i, peak);
    total = hn::Add(total, weights);
    if constexpr (kIsQuantized<Stored>) {
      // Slots that hold no value yet have arbitrary scales.
      const float* scales = at_byte<float>(work.head.page_of(work.first_key + i), work.head.layout->value_scales);
      weights = hn::IfThenZeroElse(hn::Eq(weights, hn::Zero(kFloats)),
                                   hn::Mul(weights, hn::LoadU(kFloats, scales + i % kPageTokens)));
    }
    hn::Store(weights, kFloats, scores + i);
  }
  partial.total_weight() = hn::ReduceSum(kFloats, total);
  for (int64_t i = in_segment(summed.begin); i < begin; ++i) scores[i] = 0;
  for (int64_t i = end; i < in_segment(summed.end); ++i) scores[i] = 0;
}

/// Whether `count` queries are a whole tile, whose scores need no more than a softmax.
template <class Stored>
bool is_plain_tile(const SegmentWork& work, int64_t count) {
  return !kIsQuantized<Stored> && count == kTileQueries && !(work.attention->soft_cap > 0) && !work.attention->has_bias;
}

/// Gives the bits that weigh() would. It takes the queries side by side, so that none waits for its own sums.
void weigh_plain_tile(const SegmentWork& work, int64_t first_query, Range summed) {
  float* scores = work.scores + first_query * kScoreStride;
  const auto partial = [&](int r) { return PartialSum{work.partial_sums + (first_query + r) * work.partial_stride}; };
  const Range vectors = whole_vectors(work, summed);
  for (int r = 0; r < kTileQueries; ++r) hide_unseen(work, first_query + r, vectors);

  Floats peaks[kTileQueries];
  JUMAR_UNROLLED for (Floats& most : peaks) most = hn::Set(kFloats, PartialSum::kNoPeak);
  for (int64_t i = vectors.begin; i < vectors.end; i += kWidth) {
    JUMAR_UNROLLED for (int r = 0; r < kTileQueries; ++r) {
      peaks[r] = hn::Max(peaks[r], hn::Load(kFloats, scores + r * kScoreStride + i));
    }
  }
  Floats totals[kTileQueries];
  JUMAR_UNROLLED for (int r = 0; r < kTileQueries; ++r) {
    partial(r).peak() = hn::ReduceMax(kFloats, peaks[r]) * kLog2E;
    peaks[r] = hn::Set(kFloats, partial(r).peak());
    totals[r] = hn::Zero(kFloats);
  }
  for (int64_t i = vectors.begin; i < vectors.end; i += kWidth) {
    JUMAR_UNROLLED for (int r = 0; r < kTileQueries; ++r) {
      const Floats weights = weights_for(scores + r * kScoreStride + i, peaks[r]);
      totals[r] = hn::Add(totals[r], weights);
      hn::Store(weights, kFloats, scores + r * kScoreStride + i);
    }
  }
  JUMAR_UNROLLED for (int r = 0; r < kTileQueries; ++r) partial(r).total_weight() = hn::ReduceSum(kFloats, totals[r]);
}

/// The weighted sums of some queries over the values of `seen`, for kColumns vectors from `column`.
template <class Stored, int kQueries, int kColumns>
void sum_tile(const SegmentWork& work, int64_t first_query, int64_t column, Range seen) {
  const PagedHead& head = work.head;
  const int64_t stride = head.layout->value_stride;
  const int64_t last_key = work.queries.back().keys.end - 1;
  const float* weights = work.scores + first_query * kScoreStride + (seen.begin - work.first_key);
  Floats sums[kQueries][kColumns];
  JUMAR_UNROLLED for (int r = 0; r < kQueries; ++r) {
    JUMAR_UNROLLED for (int v = 0; v < kColumns; ++v) sums[r][v] = hn::Zero(kFloats);
  }

  for (int64_t key = seen.begin; key < seen.end;) {
    const int64_t slot = key % kPageTokens;
    const int64_t count = std::min(kPageTokens - slot, seen.end - key);
    const Stored* values = at_byte<Stored>(head.page_of(key), head.layout->values) + slot * stride + column;
    key += count;
    // After the last values come the next segment's keys.
    std::byte* next = head.page_of(std::min(key, last_key)) + (key < seen.end ? head.layout->values : 0);
    const Stored* upcoming = at_byte<Stored>(next, 0) + column;
    for (const float* end = weights + count; weights < end; ++weights, values += stride, upcoming += stride) {
      Floats row[kColumns];
      JUMAR_UNROLLED for (int v = 0; v < kColumns; ++v) {
        row[v] = load_stored(values + v * kWidth);
        if (kQueries < kTileQueries && starts_line<Stored>(v)) __builtin_prefetch(upcoming + v * kWidth, 0, 2);
      }
      JUMAR_UNROLLED for (int r = 0; r < kQueries; ++r) {
        const Floats weight = hn::Set(kFloats, weights[r * kScoreStride]);
        JUMAR_UNROLLED for (int v = 0; v < kColumns; ++v) sums[r][v] = hn::MulAdd(weight, row[v], sums[r][v]);
      }
    }
  }

  JUMAR_UNROLLED for (int r = 0; r < kQueries; ++r) {
    float* out = PartialSum{work.partial_sums + (first_query + r) * work.partial_stride}.values() + column;
    JUMAR_UNROLLED for (int v = 0; v < kColumns; ++v) hn::Store(sums[r][v], kFloats, out + v * kWidth);
  }
}

/// The tiles for one count of queries.
struct Tiles {
  using Function = void (*)(const SegmentWork& work, int64_t first_query, int64_t place, Range seen);
  Function score;
  Function sum_wide;
  Function sum_narrow;
};

template <class Stored, int... kCounts>
constexpr std::array<Tiles, kTileQueries> tiles_for(std::integer_sequence<int, kCounts...>) {
  return {Tiles{score_tile<Stored, kCounts + 1>, sum_tile<Stored, kCounts + 1, kVectors>,
                sum_tile<Stored, kCounts + 1, 1>}...};
}

/// For tiles that prefetch nothing themselves: asks for the values of a strip and the keys of the next, a part before
/// each tile.
void fetch_ahead(const SegmentWork& work, int64_t strip, int64_t tile, int64_t tiles) {
  const PagedHead& head = work.head;
  const int64_t last_key = work.queries.back().keys.end - 1;
  const Range keys = share(head.layout->values, tiles, tile, kCacheLine);
  const Range values = share(head.layout->bytes - head.layout->values, tiles, tile, kCacheLine);
  for (int64_t key = round_up(strip, kPageTokens); key < strip + kStripKeys; key += kPageTokens) {
    const std::byte* next_keys = head.page_of(std::min(key + std::max(kStripKeys, kPageTokens), last_key));
    const std::byte* own_values = head.page_of(std::min(key, last_key)) + head.layout->values;
    for (int64_t i = keys.begin; i < keys.end; i += kCacheLine) __builtin_prefetch(next_keys + i, 0, 2);
    for (int64_t i = values.begin; i < values.end; i += kCacheLine) __builtin_prefetch(own_values + i, 0, 2);
  }
}

template <class Stored>
void sum_segment(const SegmentWork& work) {
  static constexpr auto kTiles = tiles_for<Stored>(std::make_integer_sequence<int, kTileQueries>());
  const auto queries = std::ssize(work.queries);
  const Range all = keys_of(work, 0, queries);

  // A strip of keys stays in the first-level cache while every query passes it.
  for (int64_t strip = all.begin / kStripKeys * kStripKeys; strip < all.end; strip += kStripKeys) {
    for (int64_t first = 0; first < queries; first += kTileQueries) {
      const int64_t count = std::min<int64_t>(kTileQueries, queries - first);
      const Range seen = keys_of(work, first, count);
      if (count == kTileQueries) fetch_ahead(work, strip, first / kTileQueries, queries / kTileQueries);
      if (strip < seen.end && seen.begin < strip + kStripKeys) kTiles[count - 1].score(work, first, strip, seen);
    }
  }

  const int64_t width = work.head.layout->value_stride;
  for (int64_t first = 0; first < queries; first += kTileQueries) {
    const int64_t count = std::min<int64_t>(kTileQueries, queries - first);
    const Range seen = keys_of(work, first, count);
    if (is_plain_tile<Stored>(work, count)) {
      weigh_plain_tile(work, first, seen);
    } else {
      for (int64_t index = first; index < first + count; ++index) weigh<Stored>(work, index, seen);
    }
    int64_t column = 0;
    for (; column + kVectors * kWidth <= width; column += kVectors * kWidth) {
      kTiles[count - 1].sum_wide(work, first, column, seen);
    }
    for (; column < width; column += kWidth) kTiles[count - 1].sum_narrow(work, first, column, seen);
  }
}

void merge(PartialSum part, PartialSum whole, int64_t width) {
  if (part.total_weight() == 0) return;
  const float peak = std::max(part.peak(), whole.peak());
  const Floats part_factor = power_of_two(hn::Set(kFloats, part.peak() - peak));
  const Floats whole_factor = power_of_two(hn::Set(kFloats, whole.peak() - peak));
  const auto combined = [&](Floats of_part, Floats of_whole)
                            HWY_ATTR { return hn::MulAdd(of_part, part_factor, hn::Mul(of_whole, whole_factor)); };
  for (int64_t i = 0; i < width; i += kWidth) {
    const Floats sum = combined(hn::Load(kFloats, part.values() + i), hn::Load(kFloats, whole.values() + i));
    hn::Store(sum, kFloats, whole.values() + i);
  }
  whole.peak() = peak;
  whole.total_weight() =
      hn::GetLane(combined(hn::Set(kFloats, part.total_weight()), hn::Set(kFloats, whole.total_weight())));
}

template <class Stored>
constexpr PagedFunctions kFunctions = {append<Stored>, sum_segment<Stored>, merge};

}  // namespace

static PagedFunctions exported(DType stored) {
  switch (stored) {
    case DType::F16: return kFunctions<hwy::float16_t>;
    case DType::BF16: return kFunctions<hwy::bfloat16_t>;
    case DType::I8: return kFunctions<int8_t>;
    default: return kFunctions<float>;
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

PagedFunctions paged_functions(DType stored) { return JUMAR_BEST_VERSION(stored); }

}  // namespace jumar::hal::cpu
#endif
