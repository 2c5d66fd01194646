#pragma once

#include "hal/cpu/tuned.hpp"

namespace jumar::hal::cpu {

/// The vector work around products.
struct RowFunctions {
  /// Replaces scores by exp(score * scale + mask - their maximum), and returns the sum. `mask` may be null.
  float (*exponentiate)(float* scores, int64_t count, float scale, const float* mask);
  void (*scale)(const float* from, float factor, int64_t count, float* to);
  /// Rounds to BF16, and fills up the last word with zero.
  void (*narrow)(const float* from, int64_t count, Word* to);
  /// Copies whole panel rows of values that the 16-bit type `stored` holds exactly.
  void (*halve)(const float* from, int64_t count, DType stored, Word* to);
  /// Rounds two rows to BF16, and pairs them column by column.
  void (*pair)(const float* even, const float* odd, int64_t count, Word* to);
  /// Copies `runs` of `length` bytes, each xor `flip`, and fills up each run's last word with zero.
  void (*widen_runs)(const uint8_t* from, int64_t runs, int64_t length, uint8_t flip, Word* to);
  uint32_t (*sum_bytes)(const Word* from, int64_t words);
  /// Writes the trailer of a panel of a convolution's F32 weights, as PanelRows describes it.
  void (*mark_direct_columns)(Word* panel, int64_t taps, int64_t depth);
};

const RowFunctions& row_functions();

}  // namespace jumar::hal::cpu
