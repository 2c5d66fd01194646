#pragma once

#include "hal/cpu/matmul/kernels.hpp"

namespace jumar::hal::cpu {

/// Winograd's algorithm for `work`, or null where that would not be faster. It reads the same packed weights as
/// `direct`, and hands over to it whenever a result is not finite, since its transforms would smear such values.
/// `direct_time` is what `direct` takes for a multiplication, over what a plain product does.
CpuKernelPtr prepare_winograd(const PackedConv& work, const Kernel& kernel, int threads, CpuKernelPtr direct,
                              double direct_time);

}  // namespace jumar::hal::cpu
