#pragma once

#include "hal/cpu/tuned.hpp"

namespace jumar::hal::cpu {

/// Winograd's algorithm for `work`, or null where that would not be faster. It reads the same packed weights as
/// `direct`, and hands over to it if their trailers say so.
CpuKernelPtr prepare_winograd(const PackedConv& work, const Kernel& kernel, int threads, CpuKernelPtr direct);

}  // namespace jumar::hal::cpu
