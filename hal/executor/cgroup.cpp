#include "hal/executor/cgroup.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

namespace jumar::hal {
namespace {

namespace fs = std::filesystem;

/// A file's number at `index`. No file, "max" and -1 all mean no limit.
double read_limit(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  double value = 0;
  for (int i = 0; i <= index; ++i) file >> value;
  return file && value > 0 ? value : std::numeric_limits<double>::infinity();
}

void tighten(CgroupLimits& limits, const fs::path& folder) {
  auto limit_cores = [&](double quota, double period) {
    if (quota < limits.cores * period) limits.cores = quota / period;
  };
  limit_cores(read_limit(folder / "cpu.max"), read_limit(folder / "cpu.max", 1));
  limit_cores(read_limit(folder / "cpu.cfs_quota_us"), read_limit(folder / "cpu.cfs_period_us"));
  limits.bytes =
      std::min({limits.bytes, read_limit(folder / "memory.max"), read_limit(folder / "memory.limit_in_bytes")});
}

bool lists(const std::string& comma_separated, const std::string& name) {
  return ("," + comma_separated + ",").find("," + name + ",") != std::string::npos;
}

/// mountinfo writes a space or a backslash in a path as a backslash and three octal digits.
std::string unescaped(std::string path) {
  for (size_t at = path.find('\\'); at != std::string::npos && at + 3 < path.size(); at = path.find('\\', at + 1)) {
    path.replace(at, 4, 1, static_cast<char>(std::stoi(path.substr(at + 1, 3), nullptr, 8)));
  }
  return path;
}

struct Mount {
  fs::path group;  // the cgroup that appears at `folder`
  fs::path folder;
  bool is_version_2 = false;
  std::string options;  // in version 1, these include the controllers
};

/// Each line is "id parent device root folder options [tags...] - type source options".
std::vector<Mount> cgroup_mounts(const std::string& mountinfo) {
  constexpr size_t kLeastFields = 10;
  std::vector<Mount> mounts;
  std::ifstream file(mountinfo);
  for (std::string line; std::getline(file, line);) {
    const bool is_version_2 = line.find(" - cgroup2 ") != std::string::npos;
    if (!is_version_2 && line.find(" - cgroup ") == std::string::npos) continue;
    std::istringstream words(line);
    const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
    if (fields.size() < kLeastFields) continue;
    mounts.push_back({unescaped(fields[3]), unescaped(fields[4]), is_version_2, fields.back()});
  }
  return mounts;
}

/// Applies the limits of `group`, and of each of its ancestors that the mount shows.
void tighten_along(CgroupLimits& limits, const Mount& mount, const fs::path& group) {
  const fs::path below = group.lexically_relative(mount.group);
  if (below.empty() || *below.begin() == "..") return;
  fs::path folder = mount.folder;
  tighten(limits, folder);
  if (below == ".") return;
  for (const fs::path& name : below) {
    folder /= name;
    tighten(limits, folder);
  }
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::string& membership, const std::string& mountinfo) {
  const std::vector<Mount> mounts = cgroup_mounts(mountinfo);
  CgroupLimits limits;
  std::ifstream file(membership);
  // Each line is "id:controllers:path", with no controllers in version 2.
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, group)) {
    for (const Mount& mount : mounts) {
      const auto both_have = [&](const char* name) { return lists(controllers, name) && lists(mount.options, name); };
      const bool matches = mount.is_version_2 ? controllers.empty() : both_have("cpu") || both_have("memory");
      if (matches) tighten_along(limits, mount, group);
    }
  }
  return limits;
}

}  // namespace jumar::hal
