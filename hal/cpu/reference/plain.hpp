#pragma once

#include "hal/cpu/reference/operands.hpp"

namespace jumar::hal::cpu {

KernelBody plain_scatter(const Scatter& scatter);
KernelBody plain_cumulative(const Cumulative& cumulative);
KernelBody plain_top_k(const TopK& top_k);
KernelBody plain_matmul(const Kernel& kernel);
KernelBody plain_conv(const Conv& conv, const Kernel& kernel);
KernelBody plain_pool(const Pool& pool, const Kernel& kernel);

}  // namespace jumar::hal::cpu
