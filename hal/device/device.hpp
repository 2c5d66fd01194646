#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "hal/device/profile.hpp"
#include "hal/executor/executor.hpp"

namespace jumar::hal {

class Binding;
class DeviceMemory;
class Fabric;
class Faults;
class KernelCache;
class Launch;
class Recorder;
struct Task;

/// Memory on one side, freed with its last owner. A Tensor can share it. Only a stream may touch the device's side.
using Buffer = std::shared_ptr<void>;

/// A point in a stream. A wait holds on to the record that was latest when the wait was submitted; with none, it
/// orders nothing.
class Event {
 public:
  virtual ~Event() = default;
};

/// An in-order queue. Submitting returns at once. One thread at a time submits, and it keeps the operands alive until
/// a later notify() has answered.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Kernels and copies. A failure goes to `launch`, whose remaining tasks are then skipped.
  virtual void submit(Launch& launch, std::span<const Task> tasks) = 0;
  virtual void copy(void* to, Side to_side, const void* from, Side from_side, size_t bytes) = 0;
  virtual void record(Event& event) = 0;
  virtual void wait(Event& event) = 0;
  /// Calls `done` once all that came before has ended, failed or not. `done` must only post a message.
  virtual void notify(Job done) = 0;
  /// The first failure of a copy() or wait() since the last call. Ask once notify() has answered.
  virtual std::optional<Error> take_error() = 0;
};

/// A kernel that a back end has prepared for fixed sizes.
class PreparedKernel {
 public:
  virtual ~PreparedKernel() = default;
  /// Working memory on the kernel's side.
  virtual size_t scratch_bytes() const = 0;
  virtual std::string implementation() const = 0;
};

struct DeviceOptions {
  std::string name = "sim";  // "sim", "sim:910b2", "sim:310p3", "sim:FILE.json", "ascend" or "ascend:N"
  size_t memory_limit = 0;   // 0 for the device's own
  bool strict = false;
  uint64_t seed = 0;  // of the order of streams, where strict
  /// A single-stream host plan that computes a bound composite. NPU profiles and Ascend's host side need it.
  std::function<Plan(const Kernel&)> expand;
  std::shared_ptr<Recorder> recorder;  // hal/device/recorder.hpp: traces and per-kernel times
  std::shared_ptr<Faults> faults;      // hal/sim/faults.hpp
  std::shared_ptr<Fabric> fabric;      // hal/device/fabric.hpp: shared by the devices that run collectives together
  int rank = 0;                        // in every collective group
};

struct MemoryUse {
  size_t weights = 0;
  size_t working = 0;  // arenas, outputs and buffers in use
  size_t idle = 0;     // kept for the next request
  size_t limit = 0;
};

/// Thread-safe. Once a launch has failed with DeviceFault, drop the device and all made from it, and open a new one.
class Device : public std::enable_shared_from_this<Device> {
 public:
  virtual ~Device();

  const Profile& profile() const { return profile_; }
  const DeviceOptions& options() const { return options_; }
  Executor& executor() const { return executor_; }
  DeviceMemory& memory() const { return *memory_; }
  KernelCache& kernels() const { return *kernels_; }

  /// Why `engine` cannot run a bound kernel; empty if it can. It may block.
  virtual std::string refusal(std::string_view engine, const Kernel& kernel) = 0;

  // These three throw ResourceExhausted past a limit.
  virtual std::shared_ptr<Stream> create_stream() = 0;
  virtual std::shared_ptr<Event> create_event() = 0;
  /// On the host's side, it is the memory that the device copies from fastest. It may block.
  virtual Buffer allocate(size_t bytes, Side side);

  MemoryUse memory_use() const;
  /// Gives back idle memory, and the kernels that no binding uses.
  virtual void trim();
  /// After a fault: nothing in its own memory may be trusted any more.
  void retire() { retired_ = true; }
  bool is_retired() const { return retired_; }

  // For LoadedPlan and Launch.

  virtual std::shared_ptr<const PreparedKernel> prepare(const Kernel& kernel, Side side) = 0;
  /// Lets the back end take over a launch's device arena, or replay it. By default it does neither.
  enum class Takeover : uint8_t { None, Arena, Replay };
  virtual Takeover take_over(Launch& /*launch*/, const std::shared_ptr<const Binding>& /*binding*/) {
    return Takeover::None;
  }
  /// An idle event, or a new one.
  std::shared_ptr<Event> borrow_event();
  void give_back(std::shared_ptr<Event> event);
  /// False where the device reads weights in the host's memory.
  virtual bool keeps_memory_apart() const = 0;
  /// Copies to, from or within the device's side, and blocks meanwhile. It is not ordered with any stream.
  virtual void transfer(void* to, Side to_side, const void* from, Side from_side, size_t bytes) = 0;

 protected:
  Device(Profile profile, DeviceOptions options, Executor& executor, std::shared_ptr<DeviceMemory> memory);

 private:
  Profile profile_;
  DeviceOptions options_;
  Executor& executor_;
  std::shared_ptr<DeviceMemory> memory_;
  std::unique_ptr<KernelCache> kernels_;
  std::atomic<bool> retired_ = false;
  std::mutex events_mutex_;
  std::vector<std::shared_ptr<Event>> idle_events_;
};

/// `executor` must outlive the work that is submitted. Throws Unavailable with what is missing. For Ascend it blocks.
std::shared_ptr<Device> open_device(const DeviceOptions& options, Executor& executor);

struct DeviceListing {
  std::string name;
  std::string description;
  std::string unavailable;  // why, and where it looked; empty for a device that can be opened
};

/// Every device that this build knows. "ascend:all" stands for the available ones whose names start with "ascend:".
std::vector<DeviceListing> list_devices();

}  // namespace jumar::hal
