#pragma once

#include "hal/cpu/range.hpp"

namespace jumar::hal::cpu {

/// How far apart to put the threads' areas of a kernel's scratch, if each has `bytes`. A gap keeps one core's
/// prefetcher out of the next core's area. Rounding up puts most kernels' areas in the same places, so that their lines
/// stay with one core.
constexpr size_t thread_area_stride(size_t bytes, int threads) {
  constexpr int64_t kGap = 8 << 10;
  constexpr int64_t kUnit = 64 << 10;
  if (threads == 1 || bytes == 0) return bytes;
  return round_up(static_cast<int64_t>(bytes) + kGap, kUnit);
}

}  // namespace jumar::hal::cpu
