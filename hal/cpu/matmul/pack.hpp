#pragma once

#include "hal/cpu/matmul/product.hpp"
#include "hal/cpu/matmul/rows.hpp"

namespace jumar::hal::cpu {

/// A [depth, columns] matrix anywhere in memory. Strides count elements.
struct MatrixView {
  const float* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
};

/// The words that a [depth, columns] matrix fills once packed.
inline int64_t packed_words(Arithmetic arithmetic, int64_t depth, int64_t columns) {
  return divide_up(depth, per_word(arithmetic)) * round_up(columns, kPanelColumns);
}

/// Packs an F32 matrix into `to`, for F32 or BF16 arithmetic.
Panels pack_matrix(const RowFunctions& functions, Arithmetic arithmetic, const MatrixView& matrix, Word* to);

/// The same, unless so few rows will read the matrix that it is better read where it is.
inline Panels panels_for(int64_t rows, const RowFunctions& functions, Arithmetic arithmetic, const MatrixView& matrix,
                         Word* to) {
  const bool in_place = rows <= kTileRows && arithmetic == Arithmetic::F32 && matrix.column_stride == 1 &&
                        matrix.columns % kPanelColumns == 0;
  return in_place ? Panels{matrix.data, kPanelColumns, matrix.depth_stride}
                  : pack_matrix(functions, arithmetic, matrix, to);
}

}  // namespace jumar::hal::cpu
