#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "hal/executor/executor.hpp"

namespace jumar::hal {

struct Fault {
  enum class Kind : uint8_t {
    KernelFails,  // its launch ends with Internal
    KernelHangs,  // its stream stands still until the fault is cleared or the launch is cancelled
    DeviceLost,   // at a kernel: this and all later work on the device ends with DeviceFault
    NoMemory,     // the next three end in ResourceExhausted
    NoStreams,
    NoEvents,
  };
  Kind kind = Kind::KernelFails;
  std::string node;  // only kernels that work for this ONNX node; empty for any
  int skip = 0;      // occasions to let pass first
  int times = 1;     // -1 until cleared
};

/// Faults that wait for their occasion on a simulated device. They outlive a device that is lost. Thread-safe.
class Faults {
 public:
  void inject(Fault fault);
  /// Drops the faults that are left, and lets hung kernels go on.
  void clear();
  /// How many faults have struck.
  int struck() const;

  // For the simulator.

  /// Whether a fault strikes now. `works_for` says if the kernel at hand works for a node.
  bool strikes(Fault::Kind kind, const std::function<bool(const std::string&)>& works_for = {});
  /// How often clear() was called.
  int clears() const;
  /// Calls `resume` at the next clear(), and returns true, unless there were more than `clears` already.
  bool await_clear(int clears, Job resume);

 private:
  mutable std::mutex mutex_;
  std::vector<Fault> pending_;
  std::vector<Job> hung_;
  int struck_ = 0;
  int clears_ = 0;
};

}  // namespace jumar::hal
