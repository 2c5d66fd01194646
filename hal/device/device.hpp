#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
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

/// Memory on one side, freed with its last owner. A Tensor can share it. Only a stream may touch device memory.
using Buffer = std::shared_ptr<void>;

/// A point in a stream. A wait refers to the record that was latest when the wait was submitted. If the event had not
/// been recorded by then, the wait has no effect.
class Event {
 public:
  virtual ~Event() = default;
};

/// An in-order queue. Submitting returns at once. One thread at a time submits, and it keeps the operands alive until
/// a later notify() has answered.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Queues kernels and copies. A failure goes to `launch`, whose remaining tasks are then skipped.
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
  std::string name = "sim";  // such as "cpu", "sim:910b2", "sim:FILE.json" or "ascend:1"
  size_t memory_limit = 0;   // 0 for the device's own
  bool strict = false;
  uint64_t seed = 0;  // varies the order in which the streams of a strict simulator run
  /// Makes a single-stream host plan that computes a bound composite. Every device but the host needs it.
  std::function<Plan(const Kernel&)> expand;
  std::shared_ptr<Recorder> recorder;  // hal/device/recorder.hpp: traces and per-kernel times
  std::shared_ptr<Faults> faults;      // hal/device/faults.hpp
  std::shared_ptr<Fabric> fabric;      // hal/device/fabric.hpp: shared by the devices that run collectives together
  int rank = 0;                        // in every collective group
  /// Where a back end keeps what it has learnt about a card. If it is empty, the user's cache folder serves.
  std::string cache_dir;
  /// Gets a line about anything that the user should know, such as a call that gave wrong values. It may be empty.
  std::function<void(std::string_view)> warn;
};

struct MemoryUse {
  size_t weights = 0;
  size_t working = 0;  // arenas, outputs and buffers in use
  size_t idle = 0;     // kept for the next request
  size_t limit = 0;
};

/// How one kind of call fared when it was compared with the host.
struct CallVerdict {
  enum class Outcome : uint8_t {
    Agrees,
    Refused,    // the device's runtime does not offer it, which is no fault
    Fails,      // it was accepted, but did not run
    Disagrees,  // it gave wrong values
  };
  std::string call;  // such as "aclnnAdd(float32, float32, float32)"
  Outcome outcome = Outcome::Agrees;
  std::string detail;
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

  /// Why `engine` cannot run a bound kernel. It is empty if the engine can. By default the profile's model answers. A
  /// real device may ask its runtime instead, and block.
  virtual std::string refusal(std::string_view engine, const Kernel& kernel);
  /// Runs each kind of call that the back end makes on small data, and compares the results with the host's. It blocks.
  /// A device that computes on the host has nothing to compare.
  virtual std::vector<CallVerdict> self_test() { return {}; }

  // These three throw ResourceExhausted past a limit.
  virtual std::shared_ptr<Stream> create_stream() = 0;
  virtual std::shared_ptr<Event> create_event() = 0;
  /// For the host's side, it gives the kind of memory that the device copies from fastest. It may block.
  virtual Buffer allocate(size_t bytes, Side side);

  MemoryUse memory_use() const;
  /// Gives back idle memory, and the kernels that no binding uses.
  virtual void trim();
  /// Marks the device after a fault, so that nothing in its memory is trusted any more.
  void retire() { retired_ = true; }
  bool is_retired() const { return retired_; }

  // LoadedPlan and Launch use the rest.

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

/// `executor` must outlive the work that is submitted. It may block, and throws Unavailable with what is missing.
std::shared_ptr<Device> open_device(const DeviceOptions& options, Executor& executor);

struct DeviceListing {
  std::string name;
  std::string description;
  std::string unavailable;  // why, and where it looked; empty for a device that can be opened
};

/// The devices of every back end.
std::vector<DeviceListing> list_devices();

}  // namespace jumar::hal
