#pragma once

#include "hal/ascend/model/chip.hpp"

namespace jumar::hal::ascend {

/// The sum over the aclnn calls that a bound kernel becomes.
Cost kernel_cost(const Chip& chip, const Kernel& kernel);
Cost copy_cost(const ChipTiming& timing, bool crosses_link, double bytes);

}  // namespace jumar::hal::ascend
