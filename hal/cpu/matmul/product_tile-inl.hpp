// One register tile of a Product. Highway compiles this header once for each instruction set.
#if defined(JUMAR_PRODUCT_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_PRODUCT_TILE_INL
#undef JUMAR_PRODUCT_TILE_INL
#else
#define JUMAR_PRODUCT_TILE_INL
#endif

#include <array>
#include <utility>

#include "hal/cpu/epilogue/requantize-inl.hpp"
#include "hal/cpu/matmul/register_tile-inl.hpp"
#include "hal/cpu/simd/dot_products-inl.hpp"
#if HWY_ARCH_ARM_A64
#include "hal/cpu/matmul/neon_steps.hpp"
#endif

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

/// A strip is as many vectors of columns as the registers hold six rows of.
constexpr int kMaxVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kStripColumns = kMaxVectors * kWidth;
/// Narrower strips take more rows, except on Arm, where each row also needs a register for its inputs.
constexpr int kMaxRows = HWY_ARCH_ARM_A64 ? kTileRows : 8;
constexpr int max_rows(int vectors) { return vectors == kMaxVectors ? kTileRows : kMaxRows; }
/// How many lines a tile can prefetch in each step, beside its loads.
constexpr int fetched_lines(int rows, int vectors) {
  if (rows <= 2) return 0;  // Such a tile is the only one of its strip, and memory is busy with its own weights.
  return vectors == 4 ? 2 : 1;
}

/// What the tiles of one pass over one strip share.
struct Pass {
  const Product* product;
  int64_t column;
  Range taps;
  Range words;
  Panels b;
  const float* partial_sums;  // to continue from, or null
  int64_t partial_stride;
  StripEnd end;
  const char* ahead;  // what to prefetch; tiles move it on
  int64_t ahead_step;
};

template <Arithmetic kArithmetic, bool kExtension>
HWY_INLINE Floats add_products(Floats a, Floats b, Floats sum) {
  if constexpr (kArithmetic == Arithmetic::F32) {
    return hn::MulAdd(a, b, sum);
  } else if constexpr (kArithmetic == Arithmetic::BF16) {
    return add_bf16_products<kExtension>(a, b, sum);
  } else {
    const auto integers = [](Floats bits) HWY_ATTR { return hn::BitCast(kIntegers, bits); };
    return hn::BitCast(kFloats, add_byte_products<kExtension>(integers(a), integers(b), integers(sum)));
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

/// As fetch_for_tile, where the results are bytes. A row of a tile is then a cache line at most.
template <int kRows>
HWY_INLINE void fetch_for_bytes(const Pass& pass, int64_t first_row) {
  const IntegerResults& results = *pass.product->integers;
  if (!results.tail.steps->quantizer) return;
  const int64_t stride = results.tail.stride;
  const int64_t last = (results.row + first_row) * stride + results.column + pass.column + pass.end.columns - 1;
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
    prefetch_for_writing(static_cast<uint8_t*>(results.tail.out) + last + r * stride);
  }
  if (!results.tail.steps->residual_bytes) return;
  const auto* residual = reinterpret_cast<const uint8_t*>(results.tail.floats.residual);
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) __builtin_prefetch(residual + last + r * stride);
}

/// `byte_bias` is what the multiplications take off each byte of `a`.
template <Arithmetic kArithmetic, int kRows, int kVectors>
HWY_INLINE void start_sums(Floats (&sums)[kRows][kVectors], const Pass& pass, int64_t first_row, int64_t vector_stride,
                           int32_t byte_bias) {
  const Product& product = *pass.product;
  if constexpr (kArithmetic == Arithmetic::Int8) {
    fetch_for_bytes<kRows>(pass, first_row);
  } else {
    fetch_for_tile<kRows, kVectors>(pass.end, first_row);
  }
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    Floats start = hn::Zero(kFloats);
    if constexpr (kArithmetic == Arithmetic::Int8) {
      const auto column_sums =
          hn::BitCast(kIntegers, hn::LoadU(kFloats, pass.b.data + product.b.trailer + v * vector_stride));
      start = hn::BitCast(kFloats, hn::Mul(column_sums, hn::Set(kIntegers, byte_bias - product.integers->input_zero)));
    }
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) sums[r][v] = start;
  }

  if (kArithmetic == Arithmetic::F32 && pass.partial_sums) {
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      const float* row = pass.partial_sums + (first_row + r) * pass.partial_stride;
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = load_some(row + v * kWidth, v + 1 < kVectors ? kWidth : pass.end.last_lanes);
      }
    }
  }
}

/// Finds the words of a tile's rows for one tap. Returns false if they are all zeros, so that the tap can be skipped.
template <int kRows>
HWY_INLINE bool find_rows(const Product& product, int64_t tap, int64_t first_row, const Word** a) {
  if (product.gathered) {
    const Word* const* rows = product.gathered + tap * product.rows + first_row;
    int blank = 0;
    while (blank < kRows && rows[blank] == product.zeros) ++blank;
    if (blank == kRows) return false;
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = rows[r] + product.gathered_offset;
  } else {
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = product.a + (first_row + r) * product.a_stride;
  }
  return true;
}

template <Arithmetic kArithmetic, int kRows, int kVectors>
HWY_INLINE void finish_sums(Floats (&sums)[kRows][kVectors], const Pass& pass, int64_t first_row) {
  if constexpr (kArithmetic == Arithmetic::Int8) {
    finish_integer_tile(sums, pass, first_row);
  } else {
    finish_tile(sums, pass.end, first_row);
  }
}

template <int kLines>
HWY_INLINE void fetch_lines(const char* first) {
  JUMAR_UNROLLED for (int line = 0; line < kLines; ++line) __builtin_prefetch(first + line * kCacheLine, 0, 2);
}

template <Arithmetic kArithmetic, bool kExtension, class Weight, int kRows, int kVectors>
void multiply_tile(Pass& pass, int64_t first_row) {
  const int64_t vector_stride = kWidth == kPanelColumns ? pass.b.panel_stride : kWidth * sizeof(Weight) / sizeof(Word);
  Floats sums[kRows][kVectors];
  start_sums<kArithmetic>(sums, pass, first_row, vector_stride, kByteBias<kExtension>);

  const Product& product = *pass.product;
  const int64_t row_stride = pass.b.row_stride;
  const int64_t ahead_step = pass.ahead_step;
  const Range words = pass.words;
  const char* ahead = pass.ahead;
  const Word* b = pass.b.data;
  for (int64_t tap = pass.taps.begin; tap < pass.taps.end; ++tap) {
    const Word* a[kRows];
    if (!find_rows<kRows>(product, tap, first_row, a)) {
      b += words.size() * row_stride;
      continue;
    }
    int64_t k = words.begin;
#if HWY_ARCH_ARM_A64
    if constexpr (kArithmetic == Arithmetic::F32 || kExtension) {
      for (; k + kLaneSteps <= words.end; k += kLaneSteps) {
        fetch_lines<fetched_lines(kRows, kVectors)>(ahead);
        add_lane_steps<kArithmetic, Weight>(a, k, b, row_stride, vector_stride, sums);
        b += kLaneSteps * row_stride;
        ahead += kLaneSteps * ahead_step;
      }
    }
#endif
    for (; k < words.end; ++k, b += row_stride, ahead += ahead_step) {
      fetch_lines<fetched_lines(kRows, kVectors)>(ahead);
      Floats weights[kVectors];
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = load_weights<Weight>(b + v * vector_stride);
      JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Floats x = hn::Set(kFloats, a[r][k]);
        JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = add_products<kArithmetic, kExtension>(x, weights[v], sums[r][v]);
        }
      }
    }
  }
  pass.ahead = ahead;
  finish_sums<kArithmetic>(sums, pass, first_row);
}

using TileFunction = void (*)(Pass& pass, int64_t first_row);

/// Indexed by (vectors - 1) * kMaxRows + rows - 1.
template <Arithmetic kArithmetic, bool kExtension, class Weight, int kMostRows, size_t... kIndex>
constexpr std::array<TileFunction, sizeof...(kIndex)> tile_functions(std::index_sequence<kIndex...>) {
  return {multiply_tile<kArithmetic, kExtension, Weight,
                        std::min<int>({kIndex % kMaxRows + 1, kMostRows, max_rows(kIndex / kMaxRows + 1)}),
                        kIndex / kMaxRows + 1>...};
}

template <Arithmetic kArithmetic, bool kExtension, class Weight = Word, int kMostRows = kMaxRows>
constexpr auto kTiles =
    tile_functions<kArithmetic, kExtension, Weight, kMostRows>(std::make_index_sequence<kMaxVectors * kMaxRows>());

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
