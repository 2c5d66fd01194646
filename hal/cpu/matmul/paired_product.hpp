#pragma once

#include "hal/cpu/matmul/product.hpp"

// Winograd's inner product, a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, trades a multiplication for two
// additions: the last two terms are summed once per row and once per column. AMD's cores have adders beside their
// multipliers, so a pair and one plain step take the time of two plain steps.
//
// It is accurate only where a and b are of one size, so both are scaled by powers of two. Every other pair is negated,
// so that the unwanted terms of positive operands cancel.

namespace jumar::hal::cpu {

/// The mean magnitude that the columns of packed F32 weights are scaled to, or to less than twice that. It is so low
/// that a scaled sum of up to 32,768 steps cannot overflow.
constexpr float kBalancedLevel = 0x1p-16F;

constexpr int64_t kMinPairedRows = 13;

inline int64_t segment_count(int64_t depth) { return divide_up(depth, kSegmentDepth); }
inline Range segment_of(int64_t depth, int64_t index) {
  return share(round_up(depth, kPairedSteps), segment_count(depth), index, kPairedSteps);
}

/// In scratch, a tile's rows take turns: each has a slot for kPairedSteps of its words, and then one for facts about
/// it.
constexpr int64_t kPairedSlotWords = 8;
constexpr int64_t kPairedTileRows = 8;

/// The words of scratch for each row, in whole tiles.
inline int64_t paired_row_words(int64_t depth) {
  return (divide_up(depth, segment_count(depth) * kPairedSteps) + 1) * kPairedSlotWords;
}

/// The time of a paired product of this size over that of a plain one, as fitted to measurements.
inline double paired_time(int64_t depth, int64_t columns) {
  return 0.7 + 12.0 / columns + 5.0 / depth + 2000.0 / depth / columns;
}

/// An F32 product of at least kMinPairedRows by weights from PackWeights. `scratch` is aligned to 64.
using PairedMultiply = void (*)(const Product& product, float* scratch);
/// Null on a CPU where it would gain nothing.
PairedMultiply paired_multiply();

}  // namespace jumar::hal::cpu
