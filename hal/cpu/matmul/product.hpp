#pragma once

#include "hal/cpu/tuned.hpp"

namespace jumar::hal::cpu {

/// The right operand of a product, in panels of kPanelColumns that can all be read whole.
struct Panels {
  const Word* data = nullptr;
  int64_t panel_stride = 0;
  int64_t row_stride = kPanelColumns;
  int64_t trailer = 0;  // from a panel's start to its trailer, if PackWeights made it

  /// What PackWeights made.
  static Panels packed(const void* data, PanelRows rows) {
    return {static_cast<const Word*>(data), rows.all * kPanelColumns, kPanelColumns, rows.weights * kPanelColumns};
  }

  const Word* at(int64_t column) const { return data + column / kPanelColumns * panel_stride + column % kPanelColumns; }
  Panels from_column(int64_t column) const { return {at(column), panel_stride, row_stride, trailer}; }
};

/// What turns an Int8 product's sums into results, by
/// sum (a - p)(b - q) = sum ab - p sum b - q sum (a - p), in arithmetic that wraps.
struct IntegerResults {
  IntegerTail tail;
  int64_t row = 0;  // where the product lies in the tail's matrix
  int64_t column = 0;
  int32_t input_zero = 0;
  const int32_t* weight_zeros = nullptr;  // for each of the product's columns; null where all are 0
  const int32_t* row_sums = nullptr;      // of a - p, where there are weight zeros
};

/// out = tail(a b), on one thread. Every kind of matrix work comes down to this. The order in which a row is summed
/// depends only on the depth, so no row depends on the others, or on how many there are.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t words = 0;  // in a row of `a`, for each tap
  const Word* a = nullptr;
  int64_t a_stride = 0;
  /// In place of `a`, for a convolution: where each row's words are, as [taps, rows].
  const Word* const* gathered = nullptr;
  int64_t gathered_offset = 0;  // added to each of those, so that groups share one table
  const Word* zeros = nullptr;  // a tile skips a tap whose rows are all here
  int64_t taps = 1;
  Panels b;
  /// Weights that are stored in 16 bits become F32 in `widened`, which holds kWidenedWords.
  DType stored = DType::F32;
  Word* widened = nullptr;
  float* out = nullptr;
  int64_t out_stride = 0;
  /// Sums to continue from, laid out as `out` is. Without them, the sums start at zero.
  const float* partial_sums = nullptr;
  TailOperands tail;
  /// An Int8 product has this in place of `out` and `tail`.
  const IntegerResults* integers = nullptr;
  /// Weights that this thread is likely to need next. They are fetched during the last columns.
  const Word* upcoming = nullptr;
  /// It is polled before each register tile.
  const StopFlag* stop = nullptr;

  const Word* row(int64_t index, int64_t tap) const {
    return gathered ? gathered[tap * rows + index] + gathered_offset : a + index * a_stride;
  }
};

/// The rows and columns that the widest register tile covers. Work is best cut at their multiples.
constexpr int64_t kTileRows = 6;
constexpr int64_t kTileColumns = 64;
/// The depth of one pass over a strip of columns. It keeps the strip in the second-level cache, and long sums accurate.
constexpr int64_t kPassWords = 1152;
constexpr int64_t kWidenedWords = kPassWords * kTileColumns;

using Multiply = void (*)(const Product& product);
/// With Int8, `a` is unsigned and `b` signed.
Multiply multiply_for(Arithmetic arithmetic);

}  // namespace jumar::hal::cpu
