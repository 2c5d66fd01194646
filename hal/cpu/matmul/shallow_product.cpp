#include "hal/cpu/matmul/shallow_product.hpp"

#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/matmul/shallow_product.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/epilogue/strip_tail-inl.hpp"
#include "hal/cpu/matmul/product_tile-inl.hpp"

// One loop goes down a whole strip of columns, so the tail is set up once. Small tiles leave it registers to work in.

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

// Narrower vectors take longer over each tile, and have no registers to spare.
#if HWY_TARGET == HWY_AVX3

namespace {

constexpr int64_t kMostFloatWords = 48;
/// Turning sums into bytes costs more than storing floats does.
constexpr int64_t kMostByteWords = 128;
/// The sums of this many rows wait for their tail in the first-level cache.
constexpr int64_t kHeldRows = 96;

constexpr int rows_for(int vectors) { return vectors > 2 ? 4 : kShallowRows; }

using Integers = hn::Vec<decltype(kIntegers)>;

HWY_INLINE Floats add_step(Floats a, Floats b, Floats sums) { return hn::MulAdd(a, b, sums); }

HWY_INLINE Integers add_step(Floats a, Floats b, Integers sums) {
  return add_byte_products<true>(hn::BitCast(kIntegers, a), hn::BitCast(kIntegers, b), sums);
}

/// Calls `finish(sums, first row)` for each tile of `rows`. The last tile may repeat rows of the one before.
template <class Sum, int kVectors, class Prefetch, class Finish>
HWY_INLINE void sum_tiles(const Product& product, Range rows, int64_t column, const Sum (&start)[kVectors],
                          Prefetch prefetch, Finish finish) {
  constexpr int kRows = rows_for(kVectors);
  const Product local = product;  // The compiler knows that no store changes this copy.
  const Word* const weights = local.b.at(column);
  // Each tile prefetches a share of the next strip's weights.
  constexpr int64_t kTilesThatPrefetch = 8;
  const bool has_next = column + kStripColumns < local.columns;
  const char* ahead = reinterpret_cast<const char*>(has_next ? local.b.at(column + kStripColumns) : weights);
  const int64_t ahead_step = has_next ? kStripColumns * sizeof(Word) / kTilesThatPrefetch : 0;
  for (int64_t row = rows.begin; row < rows.end; row += kRows) {
    const int64_t first = std::min(row, rows.end - kRows);
    prefetch(first);
    Sum totals[kRows][kVectors];
    JUMAR_UNROLLED for (auto& totals_of_row : totals) {
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) { totals_of_row[v] = start[v]; }
    }
    const Word* b = weights;
    // Both loops run at least once. Knowing that, the compiler keeps the sums in the same registers throughout.
    int64_t tap = 0;
    do {
      const Word* a[kRows];
      JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = local.row(first + r, tap);
      int64_t k = 0;
      do {
        asm("" : "+r"(k));  // Without this, the compiler advances a pointer for each row in place of one index.
        if constexpr (kVectors == kMaxVectors) {
          fetch_lines<1>(ahead);
          ahead += ahead_step;
        }
        Floats step[kVectors];
        JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) step[v] = hn::LoadU(kFloats, b + v * local.b.panel_stride);
        JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
          const Floats x = hn::Set(kFloats, a[r][k]);
          JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) totals[r][v] = add_step(x, step[v], totals[r][v]);
        }
        b += kPanelColumns;
      } while (++k < local.words);
    } while (++tap < local.taps);
    Floats sums[kRows][kVectors];
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
        // Without this, the compiler keeps a second copy of each sum throughout the loop, in the tail's type.
        asm volatile("" : "+v"(totals[r][v].raw));
        sums[r][v] = hn::BitCast(kFloats, totals[r][v]);
      }
    }
    finish(sums, first);
  }
}

template <int kVectors>
HWY_NOINLINE void multiply_floats(const Product& product, const SplitActivation& activation, Range columns) {
  const StripEnd end(product, activation, columns, true, true);
  Floats zeros[kVectors];
  JUMAR_UNROLLED for (Floats& zero : zeros) zero = hn::Zero(kFloats);
  sum_tiles(
      product, {0, product.rows}, columns.begin, zeros,
      [&](int64_t first) HWY_ATTR { fetch_for_tile<rows_for(kVectors), kVectors>(end, first); },
      [&](auto& sums, int64_t first) HWY_ATTR { finish_tile(sums, end, first); });
}

template <int kVectors>
HWY_NOINLINE void multiply_bytes(const Product& product, Range rows, Range columns) {
  const IntegerResults& results = *product.integers;
  const Range out_rows{results.row + rows.begin, results.row + rows.end};
  const Range out_columns{results.column + columns.begin, results.column + columns.end};
  const int64_t element_bytes = results.tail.steps->quantizer ? 1 : sizeof(Word);
  const int64_t row_bytes = results.tail.stride * element_bytes;
  const char* const last_column =
      static_cast<char*>(results.tail.out) + results.row * row_bytes + (out_columns.end - 1) * element_bytes;
  // A tile is too short to wait for its own lines, so it asks for those of the next strip.
  const int64_t next_strip = std::min(kStripColumns, product.columns - columns.end);
  const char* const last_residual = results.tail.steps->residual_bytes
                                        ? reinterpret_cast<const char*>(results.tail.floats.residual) +
                                              results.row * results.tail.stride + out_columns.end - 1
                                        : nullptr;
  const int64_t residual_stride = results.tail.stride;
  HWY_ALIGN Word room[kHeldRows * kVectors * kWidth];
  with_strip_tail<kVectors>(results.tail, out_rows, out_columns, room, [&](const auto tail) HWY_ATTR {
    Integers start[kVectors];
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Floats column_sums = hn::LoadU(kFloats, product.b.at(columns.begin + v * kWidth) + product.b.trailer);
      const auto zero = hn::Set(kIntegers, results.input_zero);
      start[v] = hn::NegMulAdd(hn::BitCast(kIntegers, column_sums), zero, tail.offset(v));
    }
    sum_tiles(
        product, rows, columns.begin, start,
        [=](int64_t first) {
          JUMAR_UNROLLED for (int r = 0; r < rows_for(kVectors); ++r) {
            const char* out = last_column + (first + r) * row_bytes;
            if (columns.begin == 0) prefetch_for_writing(out);
            if (next_strip > 0) prefetch_for_writing(out + next_strip * element_bytes);
            if (last_residual) __builtin_prefetch(last_residual + (first + r) * residual_stride + next_strip);
          }
        },
        [&](const auto& sums, int64_t first) HWY_ATTR {
          // Between tiles, a wide strip's constants wait in memory. In registers, they would crowd the sums out.
          if constexpr (kVectors == kMaxVectors) asm volatile("" : : "r"(&tail), "r"(start) : "memory");
          const auto loaded = tail;
          JUMAR_UNROLLED for (int r = 0; r < rows_for(kVectors); ++r) loaded.take(first + r - rows.begin, sums[r]);
        });
  });
}

template <class Visit>
HWY_INLINE void for_each_strip(const Product& product, Visit visit) {
  for (int64_t column = 0; column < product.columns; column += kStripColumns) {
    const Range columns{column, std::min(column + kStripColumns, product.columns)};
    with_vector_count<kMaxVectors>(columns.size(), [&](auto vectors) HWY_ATTR { visit(vectors, columns); });
  }
}

void multiply_shallow_floats(const Product& product) {
  throw_if_raised(product.stop);
  const SplitActivation activation(product.tail.activation);
  for_each_strip(product, [&](auto vectors, Range columns) { multiply_floats<vectors>(product, activation, columns); });
}

void multiply_shallow_bytes(const Product& product) {
  throw_if_raised(product.stop);
  const int64_t blocks = divide_up(product.rows, kHeldRows);
  for (int64_t block = 0; block < blocks; ++block) {
    const Range rows = share(product.rows, blocks, block, kShallowRows);
    for_each_strip(product, [&](auto vectors, Range columns) { multiply_bytes<vectors>(product, rows, columns); });
  }
}

}  // namespace

Multiply exported(Arithmetic arithmetic, int64_t words) {
  if (words == 0) return nullptr;
  if (arithmetic == Arithmetic::F32 && words <= kMostFloatWords) return multiply_shallow_floats;
  const bool takes_bytes = arithmetic == Arithmetic::Int8 && instruction_set().byte_dots && words <= kMostByteWords;
  return takes_bytes ? multiply_shallow_bytes : nullptr;
}

#else

Multiply exported(Arithmetic, int64_t) { return nullptr; }

#endif

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

Multiply shallow_multiply_for(Arithmetic arithmetic, int64_t words) { return JUMAR_BEST_VERSION(arithmetic, words); }

}  // namespace jumar::hal::cpu
#endif
