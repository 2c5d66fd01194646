#pragma once

#include "hal/cpu/tuned/kernels.hpp"

namespace jumar::hal::cpu {

/// The right operand of a product, in panels of kPanelColumns that can all be read whole.
struct Panels {
  const Word* data = nullptr;
  int64_t panel_stride = 0;
  int64_t row_stride = kPanelColumns;

  Panels from_column(int64_t column) const {
    return {data + column / kPanelColumns * panel_stride, panel_stride, row_stride};
  }
};

/// out = tail(a b), on one thread. Every kind of matrix work comes down to this.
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
  float* out = nullptr;  // Int8 gives I32, and takes no tail
  int64_t out_stride = 0;
  TailOperands tail;
  /// Weights that this thread is likely to need next. They are fetched during the last columns.
  const Word* upcoming = nullptr;
};

/// The rows and columns that the widest register tile covers. Work is best cut at their multiples.
constexpr int64_t kTileRows = 6;
constexpr int64_t kTileColumns = 64;

using Multiply = void (*)(const Product& product);
/// With Int8, `a` is unsigned and `b` signed.
Multiply multiply_for(Arithmetic arithmetic);

}  // namespace jumar::hal::cpu
