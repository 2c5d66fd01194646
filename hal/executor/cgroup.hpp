#pragma once

#include <limits>
#include <string>

namespace jumar::hal {

struct CgroupLimits {
  double cores = std::numeric_limits<double>::infinity();
  double bytes = std::numeric_limits<double>::infinity();
};

/// The tightest limits of the process's cgroups and their ancestors, in version 1 or 2.
CgroupLimits read_cgroup_limits(const std::string& membership = "/proc/self/cgroup",
                                const std::string& mountinfo = "/proc/self/mountinfo");

}  // namespace jumar::hal
