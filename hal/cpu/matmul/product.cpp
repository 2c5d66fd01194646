#include "hal/cpu/matmul/product.hpp"

#include <array>
#include <utility>

#include "hal/cpu/simd/product_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/matmul/product.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/epilogue/requantize-inl.hpp"
#include "hal/cpu/matmul/register_tile-inl.hpp"
#include "hal/cpu/simd/dot_products-inl.hpp"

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

template <Arithmetic kArithmetic, bool kExtension, class Weight, int kRows, int kVectors>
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

  if (kArithmetic == Arithmetic::F32 && pass.partial_sums) {
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      const float* row = pass.partial_sums + (first_row + r) * pass.partial_stride;
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = load_some(row + v * kWidth, v + 1 < kVectors ? kWidth : pass.end.last_lanes);
      }
    }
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
          sums[r][v] = add_products<kArithmetic, kExtension>(x, weights[v], sums[r][v]);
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
template <Arithmetic kArithmetic, bool kExtension, class Weight, int kMostRows, size_t... kIndex>
constexpr std::array<TileFunction, sizeof...(kIndex)> tile_functions(std::index_sequence<kIndex...>) {
  return {multiply_tile<kArithmetic, kExtension, Weight,
                        std::min<int>({kIndex % kMaxRows + 1, kMostRows, max_rows(kIndex / kMaxRows + 1)}),
                        kIndex / kMaxRows + 1>...};
}

template <Arithmetic kArithmetic, bool kExtension, class Weight = Word, int kMostRows = kMaxRows>
constexpr auto kTiles =
    tile_functions<kArithmetic, kExtension, Weight, kMostRows>(std::make_index_sequence<kMaxVectors * kMaxRows>());

/// The width of the next strip. Five vectors are better cut as three and two than as four and one.
int64_t strip_columns(int64_t left) {
  if (kWidth == kPanelColumns && divide_up(left, kWidth) == kMaxVectors + 1) return kStripColumns - kWidth;
  return std::min(left, kStripColumns);
}

bool widens_in_registers(const Product& product) {
  return product.stored != DType::F32 && product.rows <= kRowsWidenedInRegisters;
}

bool widens_in_short_passes(const Product& product) {
  return product.stored != DType::F32 && !widens_in_registers(product) && product.rows <= kRowsWidenedInShortPasses;
}

/// 16-bit weights where they lie, from `step` on.
Panels halves_of(const Product& product, int64_t column, int64_t step) {
  const int64_t lane = column % kPanelColumns;
  return {product.b.at(column - lane) + (step * kPanelColumns + lane) / 2, product.b.panel_stride, kPanelColumns / 2};
}

/// Multiplies all rows by one strip of columns, in passes over the depth.
class Strip {
 public:
  Strip(const TileFunction* tiles, const Product& product, const SplitActivation& activation, Range columns)
      : product_(product),
        activation_(activation),
        columns_(columns),
        vectors_(static_cast<int>(divide_up(columns.size(), kWidth))),
        tiles_by_rows_(tiles + (vectors_ - 1) * kMaxRows),
        row_tiles_(product.rows, max_rows(vectors_)) {
    const Word* weights = product.b.at(columns.begin);
    const Word* next = columns.end < product.columns ? product.b.at(columns.end & -kPanelColumns) : product.upcoming;
    ahead_ = reinterpret_cast<const char*>(weights);
    if (!next) return;
    if (row_tiles_.count == 1 || product.b.row_stride != kPanelColumns) {
      widening_ahead_ = next - weights;
      return;
    }
    // While the tiles work on this strip, they fetch the next one from memory between them.
    const int64_t step_bytes = kStripColumns * bits_of(product.stored) / 8;
    ahead_ = reinterpret_cast<const char*>(next);
    ahead_step_ =
        std::min<int64_t>(fetched_lines(kTileRows, vectors_) * kLineBytes, divide_up(step_bytes, row_tiles_.count));
  }

  void multiply(int64_t passes) {
    for (int64_t index = 0; index < passes; ++index) {
      Range taps{0, product_.taps};
      Range words{0, product_.words};
      if (passes > 1 && product_.taps > 1) taps = share(product_.taps, passes, index);
      if (passes > 1 && product_.taps == 1) words = share(product_.words, passes, index);
      const float* partial = product_.partial_sums && index == 0 ? product_.partial_sums + columns_.begin : nullptr;
      const StripEnd end(product_, activation_, columns_, index == 0, index + 1 == passes);
      if (widens_in_short_passes(product_)) {
        run_short_passes(words, partial, end);
      } else {
        run_pass(taps, words, partial, product_.out_stride, end);
      }
    }
  }

 private:
  /// Each continues the sums of the one before, so that together they round as a single pass does.
  void run_short_passes(Range words, const float* partial, const StripEnd& end) {
    HWY_ALIGN float sums[kRowsWidenedInShortPasses * kStripColumns];
    const StripEnd pause(sums, kStripColumns, columns_.size());
    int64_t partial_stride = product_.out_stride;
    for (int64_t first = words.begin; first < words.end; first += kShortPassWords) {
      const Range part{first, std::min(first + kShortPassWords, words.end)};
      run_pass({0, 1}, part, partial, partial_stride, part.end == words.end ? end : pause);
      partial = sums;
      partial_stride = kStripColumns;
    }
  }

  HWY_INLINE void run_pass(Range taps, Range words, const float* partial, int64_t partial_stride, const StripEnd& end) {
    const int64_t first = taps.begin * product_.words + words.begin;
    const Panels weights = widens_in_registers(product_)
                               ? halves_of(product_, columns_.begin, first)
                               : weights_of(product_, columns_, {first, first + words.size()}, widening_ahead_);
    Pass pass{&product_, columns_.begin, taps, words, weights, partial, partial_stride, end, ahead_, ahead_step_};
    for (int64_t tile = 0; tile < row_tiles_.count; ++tile) {
      throw_if_raised(product_.stop);
      const Range rows = row_tiles_[tile];
      tiles_by_rows_[rows.size() - 1](pass, rows.begin);
    }
    ahead_ = pass.ahead;
  }

  const Product& product_;
  const SplitActivation& activation_;
  Range columns_;
  int vectors_;
  const TileFunction* tiles_by_rows_;
  RowTiles row_tiles_;
  const char* ahead_;
  int64_t ahead_step_ = 0;
  int64_t widening_ahead_ = 0;
};

int64_t pass_count(const Product& product) {
  const int64_t depth = product.taps * product.words;
  // Integer sums cannot wait in the output between passes, since it may hold bytes.
  if (depth <= kPassWords || product.integers) return 1;
  return std::min(divide_up(depth, kPassWords), product.taps > 1 ? product.taps : depth);
}

void multiply_with(const TileFunction* tiles, const Product& product) {
  const SplitActivation activation(product.tail.activation);
  const int64_t passes = pass_count(product);
  for (int64_t column = 0; column < product.columns;) {
    const Range columns{column, column + strip_columns(product.columns - column)};
    Strip(tiles, product, activation, columns).multiply(passes);
    column = columns.end;
  }
}

template <Arithmetic kArithmetic, bool kExtension = false>
void multiply(const Product& product) {
  if (product.rows == 0) return;
  const TileFunction* tiles = kTiles<kArithmetic, kExtension>.data();
  if (widens_in_registers(product)) {
    tiles = product.stored == DType::F16
                ? kTiles<Arithmetic::F32, false, hwy::float16_t, kRowsWidenedInRegisters>.data()
                : kTiles<Arithmetic::F32, false, hwy::bfloat16_t, kRowsWidenedInRegisters>.data();
  }
  multiply_with(tiles, product);
}

}  // namespace

Multiply exported(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::F32) return multiply<Arithmetic::F32>;
  if (arithmetic == Arithmetic::BF16) {
    if (instruction_set().bf16_dots) return multiply<Arithmetic::BF16, kHasBf16Extension>;
    return multiply<Arithmetic::BF16>;
  }
  if (instruction_set().byte_dots) return multiply<Arithmetic::Int8, kHasByteExtension>;
  return multiply<Arithmetic::Int8>;
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

Multiply multiply_for(Arithmetic arithmetic) { return JUMAR_BEST_VERSION(arithmetic); }

}  // namespace jumar::hal::cpu
#endif
