#include "hal/cpu/tuned/product.hpp"

#include <array>
#include <utility>

#include "hal/cpu/tuned/product_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tuned/product.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/tuned/tail-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

/// A strip is as many vectors of columns as the registers hold six rows of.
constexpr int kMaxVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kStripColumns = kMaxVectors * kWidth;
constexpr int kMaxRows = 8;
constexpr int max_rows(int vectors) { return vectors == kMaxVectors ? kTileRows : kMaxRows; }
/// The depth of one pass over a strip. It keeps the strip in the second-level cache, and long sums accurate.
constexpr int64_t kPassWords = 1152;
constexpr int64_t kLineBytes = 64;
/// How many lines a tile can prefetch in each step, beside its loads.
constexpr int fetched_lines(int vectors) { return vectors == 4 ? 2 : 1; }

/// What the tiles of one pass over one strip share. Pointers are to the first row.
struct Pass {
  const Product* product;
  Range taps;
  Range words;
  const Word* b;
  int64_t vector_stride;
  int64_t last_lanes;
  const float* bias;
  const float* addend;
  const SplitActivation* clamp;
  const char* ahead;  // what to prefetch; tiles move it on
  int64_t ahead_step;
};

template <Arithmetic kArithmetic>
HWY_INLINE Floats add_products(Floats a, Floats b, Floats sum) {
  if constexpr (kArithmetic == Arithmetic::F32) {
    return hn::MulAdd(a, b, sum);
  } else if constexpr (kArithmetic == Arithmetic::BF16) {
    const hn::Repartition<hwy::bfloat16_t, FloatTag> halves;
    Floats odd = hn::Zero(kFloats);
    const Floats even =
        hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(halves, a), hn::BitCast(halves, b), sum, odd);
    return hn::RearrangeToOddPlusEven(even, odd);
  } else {
    const hn::RebindToSigned<FloatTag> integers;
    const auto unsigned_bytes = hn::BitCast(hn::Repartition<uint8_t, FloatTag>(), a);
    const auto signed_bytes = hn::BitCast(hn::Repartition<int8_t, FloatTag>(), b);
    return hn::BitCast(kFloats,
                       hn::SumOfMulQuadAccumulate(integers, unsigned_bytes, signed_bytes, hn::BitCast(integers, sum)));
  }
}

template <Arithmetic kArithmetic>
HWY_INLINE Floats add_sums(Floats a, Floats b) {
  if constexpr (kArithmetic != Arithmetic::Int8) return hn::Add(a, b);
  const hn::RebindToSigned<FloatTag> integers;
  return hn::BitCast(kFloats, hn::Add(hn::BitCast(integers, a), hn::BitCast(integers, b)));
}

template <Arithmetic kArithmetic, int kRows, int kVectors>
void multiply_tile(Pass& pass, int64_t first_row, float* out, int64_t out_stride) {
  const Product& product = *pass.product;
  Floats sums[kRows][kVectors];
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(kFloats);
  }

  const int64_t vector_stride = kWidth == kPanelColumns ? pass.vector_stride : kWidth;
  const int64_t row_stride = product.b.row_stride;
  const int64_t ahead_step = pass.ahead_step;
  const Range words = pass.words;
  const char* ahead = pass.ahead;
  const Word* b = pass.b;
  for (int64_t tap = pass.taps.begin; tap < pass.taps.end; ++tap) {
    const Word* a[kRows];
    if (product.gathered) {
      const Word* const* rows = product.gathered + tap * product.rows + first_row;
      int blank = 0;
      while (blank < kRows && rows[blank] == product.zeros) ++blank;
      if (blank == kRows) {
        b += words.size() * row_stride;
        continue;
      }
      JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = rows[r] + product.gathered_offset;
    } else {
      JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = product.a + (first_row + r) * product.a_stride;
    }
    for (int64_t k = words.begin; k < words.end; ++k, b += row_stride, ahead += ahead_step) {
      __builtin_prefetch(ahead, 0, 2);
      if constexpr (fetched_lines(kVectors) == 2) __builtin_prefetch(ahead + kLineBytes, 0, 2);
      Floats weights[kVectors];
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(kFloats, b + v * vector_stride);
      JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Floats x = hn::Set(kFloats, a[r][k]);
        JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = add_products<kArithmetic>(x, weights[v], sums[r][v]);
        }
      }
    }
  }
  pass.ahead = ahead;

  const int64_t stride = product.out_stride;
  const int64_t last_lanes = pass.last_lanes;
  if (const float* bias = pass.bias) {
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Floats term = load_some(bias + v * kWidth, v + 1 < kVectors ? kWidth : last_lanes);
      JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) sums[r][v] = hn::Add(sums[r][v], term);
    }
  }
  if (pass.addend) {
    const float* addend = pass.addend + first_row * stride;
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r, addend += stride) {
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const Floats term = load_some(addend + v * kWidth, v + 1 < kVectors ? kWidth : last_lanes);
        sums[r][v] = add_sums<kArithmetic>(sums[r][v], term);
      }
    }
  }
  if (pass.clamp) {
    const Floats low = hn::Set(kFloats, pass.clamp->low);
    const Floats high = hn::Set(kFloats, pass.clamp->high);
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = clamped(sums[r][v], low, high);
    }
  }
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r, out += out_stride) {
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      store_some(sums[r][v], out + v * kWidth, v + 1 < kVectors ? kWidth : last_lanes);
    }
  }
}

using TileFunction = void (*)(Pass& pass, int64_t first_row, float* out, int64_t out_stride);

/// Indexed by (vectors - 1) * kMaxRows + rows - 1.
template <Arithmetic kArithmetic, size_t... kIndex>
constexpr std::array<TileFunction, sizeof...(kIndex)> tile_functions(std::index_sequence<kIndex...>) {
  return {multiply_tile<kArithmetic, std::min<int>(kIndex % kMaxRows + 1, max_rows(kIndex / kMaxRows + 1)),
                        kIndex / kMaxRows + 1>...};
}

/// The width of the next strip. Five vectors are better cut as three and two than as four and one.
int64_t strip_columns(int64_t left) {
  if (kWidth == kPanelColumns && divide_up(left, kWidth) == kMaxVectors + 1) return kStripColumns - kWidth;
  return std::min(left, kStripColumns);
}

void multiply_with(const TileFunction* tiles, const Product& product) {
  const SplitActivation activation(product.tail.activation);
  const int64_t depth = product.taps * product.words;
  const bool by_taps = product.taps > 1;
  const int64_t passes =
      depth <= kPassWords ? 1 : std::min(divide_up(depth, kPassWords), by_taps ? product.taps : depth);
  for (int64_t column = 0; column < product.columns;) {
    const int64_t columns = strip_columns(product.columns - column);
    const int vectors = static_cast<int>(divide_up(columns, kWidth));
    const TileFunction* by_rows = tiles + (vectors - 1) * kMaxRows;
    // Rows are dealt evenly, because a tile of one or two rows waits for its loads.
    const int64_t row_tiles = divide_up(product.rows, max_rows(vectors));
    const int64_t short_rows = product.rows / row_tiles;
    const int64_t tall_tiles = product.rows % row_tiles;
    const Word* strip = product.b.from_column(column).data + column % kPanelColumns;

    // While the tiles work on this strip, they fetch the next one from memory between them.
    const Word* next =
        column + columns < product.columns ? product.b.from_column(column + columns).data : product.upcoming;
    const bool fetches = next && row_tiles > 1 && product.b.row_stride == kPanelColumns;
    Pass pass{.product = &product,
              .taps = {0, product.taps},
              .words = {0, product.words},
              .b = strip,
              .vector_stride = product.b.panel_stride,
              .last_lanes = columns - (vectors - 1) * kWidth,
              .ahead = reinterpret_cast<const char*>(fetches ? next : strip),
              .ahead_step = fetches ? std::min<int64_t>(fetched_lines(vectors) * kLineBytes,
                                                        divide_up(kStripColumns * sizeof(Word), row_tiles))
                                    : 0};
    float* out = product.out + column;
    const TailOperands tail = product.tail.at(column, column);
    for (int64_t index = 0; index < passes; ++index) {
      if (passes > 1) {
        (by_taps ? pass.taps : pass.words) = share(by_taps ? product.taps : product.words, passes, index);
        pass.b = strip + (pass.taps.begin * product.words + pass.words.begin) * product.b.row_stride;
      }
      const bool last = index + 1 == passes;
      pass.bias = last ? tail.bias : nullptr;
      pass.addend = index == 0 ? tail.residual : out;
      pass.clamp = last && activation.clamps ? &activation : nullptr;
      for (int64_t tile = 0, row = 0; tile < row_tiles; ++tile) {
        const int64_t rows = short_rows + (tile < tall_tiles);
        float* target = out + row * product.out_stride;
        if (last && activation.later) {
          // Read back from the output, sums would wait for lines that are not in cache yet.
          HWY_ALIGN float sums[kMaxRows * kStripColumns];
          by_rows[rows - 1](pass, row, sums, kStripColumns);
          activate(*activation.later, sums, kStripColumns, target, product.out_stride, rows, columns);
        } else {
          by_rows[rows - 1](pass, row, target, product.out_stride);
        }
        row += rows;
      }
    }
    column += columns;
  }
}

template <Arithmetic kArithmetic>
void multiply(const Product& product) {
  static constexpr auto kTiles = tile_functions<kArithmetic>(std::make_index_sequence<kMaxVectors * kMaxRows>());
  if (product.rows > 0) multiply_with(kTiles.data(), product);
}

}  // namespace

Multiply exported(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::F32) return multiply<Arithmetic::F32>;
  return arithmetic == Arithmetic::BF16 ? multiply<Arithmetic::BF16> : multiply<Arithmetic::Int8>;
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

Multiply multiply_for(Arithmetic arithmetic) { return JUMAR_BEST_VERSION(arithmetic); }

}  // namespace jumar::hal::cpu
#endif
