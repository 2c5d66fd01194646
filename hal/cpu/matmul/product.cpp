#include "hal/cpu/matmul/product.hpp"

#include <utility>

#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/matmul/product.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/matmul/product_tile-inl.hpp"
#if HWY_ARCH_ARM_A64
#include "hal/cpu/matmul/matrix_tile.hpp"
#endif

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

/// Up to these many rows, weights of 16 bits are widened in registers, or in the first-level cache.
constexpr int kRowsWidenedInRegisters = 4;
constexpr int64_t kRowsWidenedInShortPasses = 24;
constexpr int64_t kShortPassWords = 48;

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
        std::min<int64_t>(fetched_lines(kTileRows, vectors_) * kCacheLine, divide_up(step_bytes, row_tiles_.count));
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

#if HWY_ARCH_ARM_A64

/// Few rows do not repay pairing the weights. They, and passes too deep for the stack, use dot products.
template <Arithmetic kArithmetic>
void multiply_with_matrices(const Product& product) {
  constexpr int64_t kMostPairedSteps = 2048;
  const int64_t passes = pass_count(product);
  const int64_t steps = product.taps > 1 ? divide_up(product.taps, passes) * round_up(product.words, 2)
                                         : round_up(divide_up(product.words, passes), 2);
  if (product.rows < kTileRows || steps > kMostPairedSteps) return multiply<kArithmetic, true>(product);
  static constexpr auto kMatrixTiles =
      matrix_tile_functions<kArithmetic>(std::make_index_sequence<kMaxVectors * kMaxRows>());
  HWY_ALIGN Word paired[kMostPairedSteps * kStripColumns];
  Product with_room = product;
  with_room.widened = paired;
  multiply_with(kMatrixTiles.data(), with_room);
}

#endif

}  // namespace

Multiply exported(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::F32) return multiply<Arithmetic::F32>;
#if HWY_ARCH_ARM_A64
  if (instruction_set().matrices) {
    if (arithmetic == Arithmetic::BF16) return multiply_with_matrices<Arithmetic::BF16>;
    return multiply_with_matrices<Arithmetic::Int8>;
  }
#endif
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
