#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "messages/plan/plan.hpp"

namespace jumar::hal {

/// What an engine is for. The planner finds engines by role, so a back end names its own as it likes.
enum class EngineRole : uint8_t {
  Matrix,      // matrix products and convolutions
  Vector,      // element-wise work and reductions
  Scalar,      // slow, general cores on the device, for the types that the others lack
  Collective,  // transfers between devices
  Host,        // the host's CPU
  View,        // views that need no task, and copies
};

struct EngineInfo {
  std::string name;  // as options and reports spell it
  EngineRole role = EngineRole::Host;
  int rank = 0;              // of the engines that take a kernel, the one with the lowest rank gets it
  bool skip = false;         // it needs no stream of its own
  bool attach = false;       // it may take a predecessor's stream
  bool independent = false;  // it gets streams that no other engine uses

  Side side() const { return role == EngineRole::Host || role == EngineRole::View ? Side::Host : Side::Device; }
};

struct DeviceLimits {
  int streams = 1 << 16;
  int events = 1 << 20;
  int notifies = 1 << 20;
  int queue_depth = 0;  // tasks that a stream holds; 0 for any number
  size_t memory = 0;    // 0 for what the process may use
};

/// The modelled costs of a device's queues.
struct Timing {
  double event_us = 0;    // from a record to the end of its wait
  double enqueue_us = 0;  // that the host spends on each task of a launch that is not replayed
};

/// The modelled cost of one command.
struct Cost {
  double us = 0;  // with the device to itself
  // The share of each resource that the command holds. Commands slow down together when their shares add up to over 1.
  double matrix = 0;
  double vector = 0;
  double memory = 0;
  double host = 0;
  double link = 0;
  double scalar = 0;
  int tasks = 1;  // places in a stream's queue
};

constexpr std::array kShares = {&Cost::matrix, &Cost::vector, &Cost::memory, &Cost::host, &Cost::link, &Cost::scalar};

/// The cost of doing `steps` one after another.
Cost in_sequence(std::span<const Cost> steps);

/// The time for `amount` bytes or operations, at a rate in GB/s or GFLOP/s.
inline double microseconds(double amount, double giga_per_second) { return amount / giga_per_second / 1e3; }

/// What a back end knows of one chip without having it at hand. The planner asks these questions, and the simulator
/// borrows the answers. Every kernel is bound. It is immutable, so any thread may call it.
class DeviceModel {
 public:
  virtual ~DeviceModel() = default;

  /// The role of the engine that runs `kernel`, if the device takes it at all.
  virtual EngineRole role_for(const Kernel& kernel) const = 0;
  /// Why the device's engine with this role cannot run `kernel`. It is empty if the engine can.
  virtual std::string refusal(EngineRole role, const Kernel& kernel) const = 0;

  /// The cost of a kernel that the device takes. A Loop is costed from its body, and is never passed here.
  virtual Cost kernel_cost(const Kernel& kernel) const = 0;
  /// The cost of a copy between the host and the device, or else within the device.
  virtual Cost copy_cost(bool crosses_link, double bytes) const = 0;

  /// `layer` holds a product with all of the bias, residual and activation that follow it. Returns the leading part of
  /// that pattern which the device wants as one kernel. By default that is the product alone.
  virtual Layer fusable_part(const Kernel& layer) const { return {std::get<Layer>(layer.op).product}; }

  /// It differs between two models whose answers may differ. Stored plans are found by it.
  virtual Digest identity() const = 0;
};

/// All that the planner and the simulator know of a device.
struct Profile {
  std::string name;  // such as "host" or "910b2"
  std::string soc;   // the maker's name for the chip; empty for the host
  std::vector<EngineInfo> engines;
  DeviceLimits limits;
  Timing timing;
  std::shared_ptr<const DeviceModel> model;  // null for the host
  int threads = 1;                           // of the host

  bool is_host() const { return model == nullptr; }
  /// Null if the profile has no engine of that name.
  const EngineInfo* find_engine(std::string_view engine) const;
};

/// The profile of the host alone, with the engines "host" and "local". A back end adds its own to it.
Profile host_profile(int threads);
/// "host", or a chip of any back end. Throws NotFound with the names that exist.
Profile load_profile(std::string_view name, int threads);

/// Why `engine` cannot run a bound kernel, by the profile's model. It is empty if the engine can. Where there is an
/// open device, ask Device::refusal instead.
std::string refusal(const Profile& profile, std::string_view engine, const Kernel& kernel);

/// The cost of a bound kernel on `side`.
Cost kernel_cost(const Profile& profile, Side side, const Kernel& kernel);
Cost copy_cost(const Profile& profile, Side from, Side to, int64_t bytes);

}  // namespace jumar::hal
