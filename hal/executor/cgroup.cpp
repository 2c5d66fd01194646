#include "hal/executor/cgroup.hpp"

#include <algorithm>
#include <fstream>

namespace jumar::hal {
namespace {

/// A file's number at `index`. No file, "max" and -1 all mean no limit.
double read_limit(const std::string& path, int index = 0) {
  std::ifstream file(path);
  double value = 0;
  for (int i = 0; i <= index; ++i) file >> value;
  return file && value > 0 ? value : std::numeric_limits<double>::infinity();
}

void tighten(CgroupLimits& limits, const std::string& folder) {
  auto limit_cores = [&](double quota, double period) {
    if (quota < limits.cores * period) limits.cores = quota / period;
  };
  limit_cores(read_limit(folder + "/cpu.max"), read_limit(folder + "/cpu.max", 1));
  limit_cores(read_limit(folder + "/cpu.cfs_quota_us"), read_limit(folder + "/cpu.cfs_period_us"));
  limits.bytes =
      std::min({limits.bytes, read_limit(folder + "/memory.max"), read_limit(folder + "/memory.limit_in_bytes")});
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::string& membership, const std::string& mount) {
  CgroupLimits limits;
  std::ifstream file(membership);
  // Each line is "id:controllers:path", with no controllers in version 2.
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    const std::string list = "," + controllers + ",";
    if (list != ",," && list.find(",cpu,") == std::string::npos && list.find(",memory,") == std::string::npos) continue;
    const std::string root = mount + "/" + controllers;
    for (; path.size() > 1 && path.front() == '/'; path.resize(path.rfind('/'))) tighten(limits, root + path);
    tighten(limits, root);
  }
  return limits;
}

}  // namespace jumar::hal
