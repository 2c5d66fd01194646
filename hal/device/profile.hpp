#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "messages/plan/plan.hpp"

namespace jumar::hal {

struct EngineInfo {
  std::string name;  // "host" and "local"; an NPU adds "cube", "vector", "aicpu" and "collective"
  int rank = 0;      // the lowest that supports a kernel wins
  Side side = Side::Host;
  bool skip = false;         // needs no stream of its own
  bool attach = false;       // may take a predecessor's stream
  bool independent = false;  // gets dedicated streams
};

struct DeviceLimits {
  int streams = 1 << 16;
  int events = 1 << 20;
  int notifies = 1 << 20;
  int queue_depth = 0;  // tasks that a stream holds; 0 for any number
  size_t memory = 0;    // 0 for what the process may use
};

/// The constants of the timing model; docs/simulator.md says where each comes from.
struct Timing {
  int cube_cores = 0;
  int vector_cores = 0;
  bool combined_cores = false;  // vector kernels occupy the cube cores
  double cube_fp16_tflops = 0;
  double cube_fp32_tflops = 0;
  double cube_efficiency = 1;
  double vector_gbps = 0;  // of operand bytes through all vector cores
  double memory_gbps = 0;
  double l2_gbps = 0;
  double l2_bytes = 0;
  double link_gbps = 0;        // between host and device
  double collective_gbps = 0;  // between devices
  double cube_start_us = 0;
  double vector_start_us = 0;
  double aicpu_start_us = 0;
  double copy_start_us = 0;
  double event_us = 0;    // from a record to the end of its wait
  double enqueue_us = 0;  // of the host, per task, in an eager launch
};

/// What the planner and the simulator know of a device.
struct Profile {
  std::string name;  // "host", "910b2", "310p3"
  std::string soc;   // as CANN names it; empty for the host
  std::vector<EngineInfo> engines;
  DeviceLimits limits;
  Timing timing;
  std::map<std::string, std::vector<DType>, std::less<>>
      types;        // of each device engine, and of aclnn operators with fewer
  int threads = 1;  // of the host

  bool is_host() const { return soc.empty(); }
};

/// A built-in profile, or one from a JSON file if `name` ends in ".json". Throws NotFound with the names that exist.
Profile load_profile(std::string_view name, int threads);
std::vector<std::string> profile_names();

/// Why `engine` cannot run a bound kernel; empty if it can. "local" takes Reshape only, and "host" all but collectives.
/// On a real device, ask Device::refusal instead.
std::string refusal(const Profile& profile, std::string_view engine, const Kernel& kernel);

/// The modelled cost of one command.
struct Cost {
  double us = 0;  // with the device to itself
  // The share of each resource that it holds meanwhile. Commands slow down together when a sum passes 1.
  double cube = 0;
  double vector = 0;
  double memory = 0;
  double host = 0;
  double link = 0;
  double aicpu = 0;
  int tasks = 1;  // places in a stream's queue
};

constexpr std::array kShares = {&Cost::cube, &Cost::vector, &Cost::memory, &Cost::host, &Cost::link, &Cost::aicpu};

/// Of a bound kernel.
Cost kernel_cost(const Profile& profile, Side side, const Kernel& kernel);
Cost copy_cost(const Profile& profile, Side from, Side to, int64_t bytes);

}  // namespace jumar::hal
