#pragma once

#include <cstdint>
#include <span>

namespace jumar::hal::cpu {

/// The passes over a whole vocabulary that choosing a token takes.
struct LogitFunctions {
  /// The first index of the largest value, or -1 if any is NaN.
  int64_t (*index_of_largest)(std::span<const float> values);
  /// Writes exp((logit - largest) * scale) for each logit, and returns the sum. `weights` may be `logits`.
  double (*exponentiate)(std::span<const float> logits, float largest, float scale, float* weights);
  /// Writes the indices of the values that are at least `threshold`, ascending, and returns their count.
  int64_t (*indices_from)(std::span<const float> values, float threshold, int32_t* indices);
};

const LogitFunctions& logit_functions();

}  // namespace jumar::hal::cpu
