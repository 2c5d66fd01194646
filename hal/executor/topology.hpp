#pragma once

#include <string>
#include <vector>

namespace jumar::hal {

/// The numbers of the logical CPUs on which the calling thread may run.
std::vector<int> allowed_cpus();
/// How many physical cores those CPUs belong to. A CPU of which `sysfs` says nothing counts as a core.
int count_cores(const std::vector<int>& cpus, const std::string& sysfs = "/sys/devices/system/cpu");

}  // namespace jumar::hal
