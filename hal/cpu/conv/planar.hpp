#pragma once

#include "hal/cpu/tuned.hpp"

namespace jumar::hal::cpu {

/// Whether a window reaches so little past a line that the line can be buffered with its pads.
inline bool has_short_reach(const WindowAxis& axis) {
  constexpr int64_t kMaxReach = 1024;
  return axis.pad >= 0 && std::max({axis.pad, axis.stride, axis.dilation, axis.taps}) <= kMaxReach;
}

/// A bare Conv. Null unless it is F32, over one or two axes, and has one input and one output channel in each group.
CpuKernelPtr prepare_planar_depthwise(const Conv& conv, const Kernel& kernel, int threads);

}  // namespace jumar::hal::cpu
