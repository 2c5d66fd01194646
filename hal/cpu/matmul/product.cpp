#include "hal/cpu/matmul/product.hpp"

#include <array>
#include <utility>

#include "hal/cpu/matmul/product_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/matmul/product.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/matmul/register_tile-inl.hpp"
#include "hal/cpu/matmul/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

/// A strip is as many vectors of columns as the registers hold six rows of.
constexpr int kMaxVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kStripColumns = kMaxVectors * kWidth;
constexpr int kMaxRows = 8;
constexpr int max_rows(int vectors) { return vectors == kMaxVectors ? kTileRows : kMaxRows; }
/// Up to these many rows, weights of 16 bits are widened in registers, or in the first-level cache.
constexpr int kRowsWidenedInRegisters = 4;
constexpr int64_t kRowsWidenedInShortPasses = 24;
constexpr int64_t kShortPassWords = 48;
/// How many lines a tile can prefetch in each step, beside its loads. One of so few rows is the only tile of its strip.
constexpr int fetched_lines(int rows, int vectors) { return rows <= 2 ? 0 : vectors == 4 ? 2 : 1; }

/// What the tiles of one pass over one strip share.
struct Pass {
  const Product* product;
  int64_t column;
  Range taps;
  Range words;
  Panels b;
  StripEnd end;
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
    const auto unsigned_bytes = hn::BitCast(hn::Repartition<uint8_t, FloatTag>(), a);
    const auto signed_bytes = hn::BitCast(hn::Repartition<int8_t, FloatTag>(), b);
    return hn::BitCast(
        kFloats, hn::SumOfMulQuadAccumulate(kIntegers, unsigned_bytes, signed_bytes, hn::BitCast(kIntegers, sum)));
  }
}

template <int kRows, int kVectors>
HWY_INLINE void finish_integer_tile(Floats (&sums)[kRows][kVectors], const Pass& pass, int64_t first_row) {
  const IntegerResults& results = *pass.product->integers;
  if (results.weight_zeros) {
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      const auto row_sum = hn::Set(kIntegers, results.row_sums[first_row + r]);
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const auto zeros = hn::LoadU(kIntegers, results.weight_zeros + pass.column + v * kWidth);
        sums[r][v] = hn::BitCast(kFloats, hn::NegMulAdd(zeros, row_sum, hn::BitCast(kIntegers, sums[r][v])));
      }
    }
  }
  const int64_t row = results.row + first_row;
  const int64_t column = results.column + pass.column;
  if (results.tail.only_requantizes) return requantize(sums, results.tail, row, kRows, column, pass.end.columns);
  HWY_ALIGN int32_t held[kRows * kVectors * kWidth];
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      hn::Store(hn::BitCast(kIntegers, sums[r][v]), kIntegers, held + (r * kVectors + v) * kWidth);
    }
  }
  finish_integers(results.tail, held, kVectors * kWidth, {row, row + kRows}, {column, column + pass.end.columns});
}

template <Arithmetic kArithmetic, class Weight, int kRows, int kVectors>
void multiply_tile(Pass& pass, int64_t first_row) {
  const Product& product = *pass.product;
  const int64_t vector_stride = kWidth == kPanelColumns ? pass.b.panel_stride : kWidth * sizeof(Weight) / sizeof(Word);
  if (kArithmetic != Arithmetic::Int8 && pass.end.addend) fetch_for_tile<kRows, kVectors>(pass.end, first_row);
  Floats sums[kRows][kVectors];
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    Floats start = hn::Zero(kFloats);
    if constexpr (kArithmetic == Arithmetic::Int8) {
      const auto column_sums =
          hn::BitCast(kIntegers, hn::LoadU(kFloats, pass.b.data + product.b.trailer + v * vector_stride));
      start = hn::BitCast(kFloats, hn::Mul(column_sums, hn::Set(kIntegers, -product.integers->input_zero)));
    }
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) sums[r][v] = start;
  }

  const int64_t row_stride = pass.b.row_stride;
  const int64_t ahead_step = pass.ahead_step;
  const Range words = pass.words;
  const char* ahead = pass.ahead;
  const Word* b = pass.b.data;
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
      JUMAR_UNROLLED for (int line = 0; line < fetched_lines(kRows, kVectors); ++line) {
        __builtin_prefetch(ahead + line * kLineBytes, 0, 2);
      }
      Floats weights[kVectors];
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = load_weights<Weight>(b + v * vector_stride);
      JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Floats x = hn::Set(kFloats, a[r][k]);
        JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = add_products<kArithmetic>(x, weights[v], sums[r][v]);
        }
      }
    }
  }
  pass.ahead = ahead;
  if constexpr (kArithmetic == Arithmetic::Int8) {
    finish_integer_tile(sums, pass, first_row);
  } else {
    finish_tile(sums, pass.end, first_row);
  }
}

using TileFunction = void (*)(Pass& pass, int64_t first_row);

/// Indexed by (vectors - 1) * kMaxRows + rows - 1.
template <Arithmetic kArithmetic, class Weight, int kMostRows, size_t... kIndex>
constexpr std::array<TileFunction, sizeof...(kIndex)> tile_functions(std::index_sequence<kIndex...>) {
  return {multiply_tile<kArithmetic, Weight,
                        std::min<int>({kIndex % kMaxRows + 1, kMostRows, max_rows(kIndex / kMaxRows + 1)}),
                        kIndex / kMaxRows + 1>...};
}

template <Arithmetic kArithmetic, class Weight = Word, int kMostRows = kMaxRows>
constexpr auto kTiles =
    tile_functions<kArithmetic, Weight, kMostRows>(std::make_index_sequence<kMaxVectors * kMaxRows>());

/// The width of the next strip. Five vectors are better cut as three and two than as four and one.
int64_t strip_columns(int64_t left) {
  if (kWidth == kPanelColumns && divide_up(left, kWidth) == kMaxVectors + 1) return kStripColumns - kWidth;
  return std::min(left, kStripColumns);
}

bool widens_in_registers(const Product& product) {
  return product.stored != DType::F32 && product.rows <= kRowsWidenedInRegisters;
}

Panels halves_of(const Product& product, int64_t column, int64_t step) {
  const int64_t lane = column % kPanelColumns;
  return {product.b.at(column - lane) + (step * kPanelColumns + lane) / 2, product.b.panel_stride, kPanelColumns / 2};
}

void multiply_with(const TileFunction* tiles, const Product& product) {
  const SplitActivation activation(product.tail.activation);
  const int64_t depth = product.taps * product.words;
  const bool by_taps = product.taps > 1;
  const bool in_registers = widens_in_registers(product);
  const int64_t most = product.stored != DType::F32 && !in_registers && product.rows <= kRowsWidenedInShortPasses
                           ? kShortPassWords
                           : kPassWords;
  // Integer sums have no place in the output.
  const int64_t passes =
      depth <= most || product.integers ? 1 : std::min(divide_up(depth, most), by_taps ? product.taps : depth);
  const int64_t step_bytes = kStripColumns * bits_of(product.stored) / 8;
  for (int64_t column = 0; column < product.columns;) {
    const Range strip{column, column + strip_columns(product.columns - column)};
    const int vectors = static_cast<int>(divide_up(strip.size(), kWidth));
    const TileFunction* by_rows = tiles + (vectors - 1) * kMaxRows;
    const RowTiles row_tiles(product.rows, max_rows(vectors));
    const Word* weights = product.b.at(column);

    // While the tiles work on this strip, they fetch the next one from memory between them.
    const Word* next = strip.end < product.columns ? product.b.at(strip.end & -kPanelColumns) : product.upcoming;
    const bool fetches = next && row_tiles.count > 1 && product.b.row_stride == kPanelColumns;
    const int64_t ahead_step = fetches ? std::min<int64_t>(fetched_lines(kTileRows, vectors) * kLineBytes,
                                                           divide_up(step_bytes, row_tiles.count))
                                       : 0;
    const char* ahead = reinterpret_cast<const char*>(fetches ? next : weights);
    for (int64_t index = 0; index < passes; ++index) {
      Range taps{0, product.taps};
      Range words{0, product.words};
      if (passes > 1) (by_taps ? taps : words) = share(by_taps ? product.taps : product.words, passes, index);
      const int64_t first = taps.begin * product.words + words.begin;
      Pass pass{&product,
                column,
                taps,
                words,
                in_registers
                    ? halves_of(product, column, first)
                    : weights_of(product, strip, {first, first + words.size()}, next && !fetches ? next - weights : 0),
                {product, activation, strip, index == 0, index + 1 == passes},
                ahead,
                ahead_step};
      for (int64_t tile = 0; tile < row_tiles.count; ++tile) {
        const Range rows = row_tiles[tile];
        by_rows[rows.size() - 1](pass, rows.begin);
      }
      ahead = pass.ahead;
    }
    column = strip.end;
  }
}

template <Arithmetic kArithmetic>
void multiply(const Product& product) {
  if (product.rows == 0) return;
  if (!widens_in_registers(product)) return multiply_with(kTiles<kArithmetic>.data(), product);
  multiply_with(product.stored == DType::F16 ? kTiles<Arithmetic::F32, hwy::float16_t, kRowsWidenedInRegisters>.data()
                                             : kTiles<Arithmetic::F32, hwy::bfloat16_t, kRowsWidenedInRegisters>.data(),
                product);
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
