#include "hal/executor/topology.hpp"

#include <sched.h>
#include <unistd.h>

#include <fstream>
#include <numeric>
#include <set>

namespace jumar::hal {

std::vector<int> allowed_cpus() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    std::vector<int> all(sysconf(_SC_NPROCESSORS_ONLN));
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

int count_cores(const std::vector<int>& cpus, const std::string& sysfs) {
  // The CPUs of one core have the same list of siblings, so its first number names the core.
  std::set<int> cores;
  for (const int cpu : cpus) {
    std::ifstream siblings(sysfs + "/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list");
    int first = 0;
    cores.insert(siblings >> first ? first : cpu);
  }
  return static_cast<int>(cores.size());
}

}  // namespace jumar::hal
