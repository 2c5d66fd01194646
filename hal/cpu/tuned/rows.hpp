#pragma once

#include "hal/cpu/tuned/kernels.hpp"

namespace jumar::hal::cpu {

/// One row of an Int8 product, whose sums still lack their zero points.
struct IntegerRow {
  float* sums;  // I32 coming in, and F32 going out if the tail has a scale
  int64_t columns;
  const int32_t* column_terms;  // added to the sums
  const int32_t* weight_zeros;  // each times `row_term`, taken from the sums
  int32_t row_term;
  TailOperands tail;
};

/// The vector work around products.
struct RowFunctions {
  /// Replaces scores by exp(score * scale + mask - their maximum), and returns the sum. `mask` may be null.
  float (*exponentiate)(float* scores, int64_t count, float scale, const float* mask);
  void (*scale)(const float* from, float factor, int64_t count, float* to);
  /// Rounds to BF16, and fills up the last word with zero.
  void (*narrow)(const float* from, int64_t count, Word* to);
  /// Rounds two rows to BF16, and pairs them column by column.
  void (*pair)(const float* even, const float* odd, int64_t count, Word* to);
  uint32_t (*sum_bytes)(const Word* from, int64_t words);
  void (*finish_integers)(const IntegerRow& row);
};

const RowFunctions& row_functions();

}  // namespace jumar::hal::cpu
