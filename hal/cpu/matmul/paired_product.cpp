#include "hal/cpu/matmul/paired_product.hpp"

#include <bit>
#include <cmath>

#include "hal/cpu/matmul/product_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/matmul/paired_product.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/matmul/register_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_AVX3_ZEN4  // which Highway chooses only on AMD's CPUs

static PairedMultiply exported() { return nullptr; }

#else

namespace {

constexpr int64_t kStripColumns = 2 * kWidth;
constexpr int64_t kGroupWords = 3 * kWidth;  // a pair starts in each lane of one of its vectors

constexpr int64_t kTurnWords = kPairedTileRows * kPairedSlotWords;

struct RowFacts {
  float pair_sum;
  float unscale;
  /// Rounding errors are of one size in all rows, so the largest sums in a strip must be above this. It is NaN where
  /// the row is for plain steps only.
  float least_sum;
};

/// The scaled rows of one segment of the depth.
struct Segment {
  int64_t turns;
  float* scratch;

  float* tile(int64_t index) const { return scratch + index * (turns + 1) * kTurnWords; }
  RowFacts& facts(int64_t index, int64_t row) const {
    return *reinterpret_cast<RowFacts*>(tile(index) + turns * kTurnWords + row * kPairedSlotWords);
  }
};

/// Copies `part` of a row's depth, and fills the last group with zeros.
void copy_row(const Product& product, int64_t row, Range part, float* to) {
  const int64_t words = product.words;
  float* const last_group = to + (part.size() - 1) / kGroupWords * kGroupWords;
  for (int v = 0; v < 3; ++v) hn::Store(hn::Zero(kFloats), kFloats, last_group + v * kWidth);
  const int64_t end = std::min(part.end, product.taps * words);
  for (int64_t k = part.begin, tap = product.taps == 1 ? 0 : k / words; k < end; ++tap) {
    const float* from = product.row(row, tap) + (k - tap * words);
    const int64_t count = std::min(end, (tap + 1) * words) - k;
    int64_t i = 0;
    for (; i + kWidth <= count; i += kWidth) hn::StoreU(hn::LoadU(kFloats, from + i), kFloats, to + i);
    if (i < count) hn::StoreN(hn::LoadN(kFloats, from + i, count - i), kFloats, to + i, count - i);
    to += count;
    k += count;
  }
}

/// Finds the scale at which the products within a row's pairs are as large as those within the weights' pairs.
RowFacts measure_row(const float* row, int64_t depth, float least_sum) {
  static constexpr uint8_t kSecond[8] = {0x24, 0x49};  // the lanes of a group's second vector where a pair starts
  static constexpr uint8_t kThird[8] = {0x92, 0x24};
  const auto second = hn::LoadMaskBits(kFloats, kSecond);
  const auto third = hn::LoadMaskBits(kFloats, kThird);
  auto at = [row](int64_t i) HWY_ATTR { return hn::LoadU(kFloats, row + i); };
  auto of_pairs = [&](int64_t i) HWY_ATTR {
    return hn::IfThenElse(third, at(i + 2 * kWidth), hn::IfThenElse(second, at(i + kWidth), at(i)));
  };
  Floats magnitudes = hn::Zero(kFloats);
  Floats pairs = hn::Zero(kFloats);
  Floats squares = hn::Zero(kFloats);
  for (int64_t i = 0; i < depth; i += kGroupWords) {
    const Floats group = hn::Add(hn::Add(hn::Abs(at(i)), hn::Abs(at(i + kWidth))), hn::Abs(at(i + 2 * kWidth)));
    const Floats pair = hn::Mul(of_pairs(i), of_pairs(i + 1));
    magnitudes = hn::Add(magnitudes, group);
    pairs = hn::Add(pairs, pair);
    squares = hn::MulAdd(pair, pair, squares);
  }
  const float each = 1.0F / static_cast<float>(depth);
  const float mean = hn::ReduceSum(kFloats, magnitudes) * each;
  if (hn::AllTrue(kFloats, hn::Eq(magnitudes, hn::Zero(kFloats)))) return {0, 0, -1};
  const Floats pair_square = hn::Mul(hn::SumOfLanes(kFloats, squares), hn::Set(kFloats, 3 * each));
  const float level = hn::GetLane(hn::Sqrt(hn::Sqrt(pair_square)));
  // A row with little in its pairs may be picking weights. Products of extreme values overflow or lose their last bits.
  if (!(level > mean / 4 && level > 1e-9F && level < 1e9F)) return {0, 1, NAN};

  const float unscale = std::bit_cast<float>(std::bit_cast<uint32_t>(level) & 0x7F800000U) / kBalancedLevel;
  const float scale = 1 / unscale;
  return {hn::ReduceSum(kFloats, hn::OddEven(hn::Neg(pairs), pairs)) * scale * scale, unscale, least_sum};
}

void scale_rows(const Product& product, const RowTiles& row_tiles, Range part, const Segment& segment) {
  const hn::FixedTag<float, kPairedSlotWords> slot;
  // Sums of unrelated operands are 4 to 15 times this, and the largest in a strip twice that again.
  const float least_sum = std::sqrt(static_cast<float>(part.size())) * kBalancedLevel * kBalancedLevel / 3;
  HWY_ALIGN float copies[kPairedTileRows][kSegmentDepth + kWidth];
  for (int64_t tile = 0; tile < row_tiles.count; ++tile) {
    const Range rows = row_tiles[tile];
    for (int64_t r = 0; r < rows.size(); ++r) copy_row(product, rows.begin + r, part, copies[r]);
    for (int64_t r = 0; r < rows.size(); ++r) segment.facts(tile, r) = measure_row(copies[r], part.size(), least_sum);
    for (int64_t r = 0; r < rows.size(); ++r) {
      const float unscale = segment.facts(tile, r).unscale;
      const auto scale = hn::Set(slot, unscale == 0 ? 0 : 1 / unscale);
      float* to = segment.tile(tile) + r * kPairedSlotWords;
      HWY_UNROLL(4) for (int64_t turn = 0; turn < segment.turns; ++turn) {
        hn::Store(hn::Mul(hn::LoadU(slot, copies[r] + turn * kPairedSteps), scale), slot, to + turn * kTurnWords);
      }
    }
  }
}

// Left to itself, the compiler moves the sums from register to register, which costs a tenth of the speed.
HWY_INLINE void add_product(Floats a, Floats b, Floats& sum) {
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
}
HWY_INLINE void subtract_product(Floats a, Floats b, Floats& sum) {
  asm("vfnmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
}

template <int kRows, int kVectors, bool kPaired>
HWY_INLINE void sum_steps(Floats (&sums)[kRows][kVectors], const float* a, int64_t turns, const Word* b,
                          int64_t vector_stride, const char*& ahead, int64_t ahead_step, int64_t ahead_stride) {
  const char* fetched = ahead;
  for (const float* end = a + turns * kTurnWords; a < end; a += kTurnWords) {
    JUMAR_UNROLLED for (int half = 0; half < 2; ++half, b += 3 * kPanelColumns) {
      __builtin_prefetch(fetched + half * ahead_stride * sizeof(Word), 0, 2);
      if (ahead_step > kLineBytes) __builtin_prefetch(fetched + kLineBytes + half * ahead_stride * sizeof(Word), 0, 2);
      Floats w[3][kVectors];
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
        JUMAR_UNROLLED for (int k = 0; k < 3; ++k) w[k][v] =
            hn::LoadU(kFloats, b + v * vector_stride + k * kPanelColumns);
      }
      JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
        const float* words = a + r * kPairedSlotWords + 3 * half;
        const Floats x[] = {hn::Set(kFloats, words[0]), hn::Set(kFloats, words[1]), hn::Set(kFloats, words[2])};
        JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
          if (!kPaired) {
            add_product(x[0], w[0][v], sums[r][v]);
            add_product(x[1], w[1][v], sums[r][v]);
          } else if (half == 0) {
            add_product(hn::Add(x[0], w[1][v]), hn::Add(x[1], w[0][v]), sums[r][v]);
          } else {
            subtract_product(hn::Sub(x[0], w[1][v]), hn::Sub(x[1], w[0][v]), sums[r][v]);
          }
          add_product(x[2], w[2][v], sums[r][v]);
        }
      }
    }
    fetched += ahead_step;
  }
  ahead = fetched;
}

/// What the tiles of one segment of one strip share.
struct Pass {
  Segment segment;
  Panels b;
  const float* pair_sums;
  StripEnd end;
  const char* ahead;  // what to prefetch; tiles move it on
  int64_t ahead_step;
};

/// Stores nothing and returns false if pairs were not accurate enough.
template <int kRows, int kVectors, bool kPaired>
bool multiply_tile(Pass& pass, int64_t tile, int64_t first_row) {
  const Segment segment = pass.segment;
  const int64_t stored_stride = pass.end.vector_stride;
  fetch_for_tile<kRows, kVectors>(pass.end, first_row);
  Floats sums[kRows][kVectors];
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    const Floats column_term = hn::Neg(hn::LoadU(kFloats, pass.pair_sums + v * stored_stride));
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      sums[r][v] =
          kPaired ? hn::Sub(column_term, hn::Set(kFloats, segment.facts(tile, r).pair_sum)) : hn::Zero(kFloats);
    }
  }
  sum_steps<kRows, kVectors, kPaired>(sums, segment.tile(tile), segment.turns, pass.b.data, pass.b.panel_stride,
                                      pass.ahead, pass.ahead_step, stored_stride);
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
    const RowFacts& facts = segment.facts(tile, r);
    const Floats largest = hn::Max(hn::Abs(sums[r][0]), hn::Abs(sums[r][kVectors - 1]));
    if (kPaired && HWY_UNLIKELY(hn::AllFalse(kFloats, hn::Gt(largest, hn::Set(kFloats, facts.least_sum)))))
      return false;
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Mul(sums[r][v], hn::Set(kFloats, facts.unscale));
  }
  finish_tile(sums, pass.end, first_row);
  return true;
}

using TileFunction = bool (*)(Pass& pass, int64_t tile, int64_t first_row);
constexpr int kFewestRows = 5;  // that even dealing gives a tile, from kMinPairedRows on

template <int kVectors, bool kPaired>
constexpr TileFunction kTiles[] = {multiply_tile<5, kVectors, kPaired>, multiply_tile<6, kVectors, kPaired>,
                                   multiply_tile<7, kVectors, kPaired>, multiply_tile<8, kVectors, kPaired>};

void multiply_strip(Pass& pass, const RowTiles& row_tiles) {
  const bool wide = pass.end.columns > kWidth;
  const TileFunction* paired = wide ? kTiles<2, true> : kTiles<1, true>;
  const TileFunction* plain = wide ? kTiles<2, false> : kTiles<1, false>;
  const Floats pair_sums = hn::Add(hn::LoadU(kFloats, pass.pair_sums),
                                   hn::LoadU(kFloats, pass.pair_sums + (wide ? pass.end.vector_stride : 0)));
  const bool weights_fit = hn::AllTrue(kFloats, hn::IsFinite(pair_sums));
  for (int64_t tile = 0; tile < row_tiles.count; ++tile) {
    const Range rows = row_tiles[tile];
    float& least_sum = pass.segment.facts(tile, 0).least_sum;
    if (weights_fit && !std::isnan(least_sum)) {
      if (paired[rows.size() - kFewestRows](pass, tile, rows.begin)) continue;
      least_sum = NAN;  // they would probably fail in the next strip too
    }
    plain[rows.size() - kFewestRows](pass, tile, rows.begin);
  }
}

void multiply(const Product& product, float* scratch) {
  const SplitActivation activation(product.tail.activation);
  const RowTiles row_tiles(product.rows, kPairedTileRows);
  const int64_t depth = product.taps * product.words;
  const int64_t segments = segment_count(depth);
  const int64_t step_words = kPanelColumns * bits_of(product.stored) / 32;
  for (int64_t index = 0; index < segments; ++index) {
    const Range part = segment_of(depth, index);
    const Segment segment{part.size() / kPairedSteps, scratch};
    scale_rows(product, row_tiles, part, segment);
    const bool last = index + 1 == segments;
    for (int64_t column = 0; column < product.columns; column += kStripColumns) {
      const Range strip{column, std::min(column + kStripColumns, product.columns)};
      const Word* panel = product.b.at(column);
      const Word* next = strip.end < product.columns ? product.b.at(strip.end) + part.begin * step_words
                         : last                      ? product.upcoming
                                                     : product.b.data + part.end * step_words;
      Pass pass{
          segment,
          weights_of(product, strip, part),
          panel + product.b.trailer + (1 + index) * kPanelColumns,
          {product, activation, strip, index == 0, last},
          reinterpret_cast<const char*>(next ? next : panel),
          next ? std::min(2 * kLineBytes, divide_up(kPairedSteps * step_words * sizeof(Word), row_tiles.count)) : 0};
      multiply_strip(pass, row_tiles);
    }
  }
}

}  // namespace

static PairedMultiply exported() { return multiply; }

#endif

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

PairedMultiply paired_multiply() { return JUMAR_BEST_VERSION(); }

}  // namespace jumar::hal::cpu
#endif
