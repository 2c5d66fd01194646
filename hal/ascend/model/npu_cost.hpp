#pragma once

#include "hal/device/profile.hpp"

namespace jumar::hal {

/// A rate in GB/s or GFLOP/s is one per nanosecond.
inline double microseconds(double amount, double per_nanosecond) { return amount / per_nanosecond / 1e3; }

/// Of work that is done one step after another.
Cost in_sequence(std::span<const Cost> steps);

/// The sum over the aclnn calls that a bound kernel becomes.
Cost npu_kernel_cost(const Profile& profile, const Kernel& kernel);
Cost npu_copy_cost(const Timing& timing, bool crosses_link, double bytes);

}  // namespace jumar::hal
