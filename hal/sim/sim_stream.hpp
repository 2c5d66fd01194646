#pragma once

#include <random>

#include "hal/device/fabric.hpp"
#include "hal/device/host_kernel.hpp"
#include "hal/executor/ring.hpp"
#include "hal/sim/checker.hpp"
#include "hal/sim/sim_allocator.hpp"

namespace jumar::hal {

class SimStream;

/// What a simulated device's streams and events share.
struct SimState {
  DeviceOptions options;
  Executor& executor;
  std::shared_ptr<SimAllocator> device_memory;
  std::atomic<bool> lost = false;
  std::mutex checker_mutex;
};

/// A place in a stream: just after its record number `records`.
struct Mark {
  std::shared_ptr<SimStream> stream;
  uint64_t records = 0;
};

struct SimEvent final : Event {
  std::mutex mutex;
  Mark latest;
  VectorClock clock;  // used only in strict mode
};

/// A cursor over a queue, not a thread. It runs as a job while it has work, parks at an event, and the record resumes
/// it.
class SimStream final : public Stream, public std::enable_shared_from_this<SimStream> {
 public:
  SimStream(std::shared_ptr<SimState> device, size_t id);

  void submit(Launch& launch, std::span<const Task> tasks) override;
  void copy(void* to, Side to_side, const void* from, Side from_side, size_t bytes) override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void notify(Job done) override;
  std::optional<Error> take_error() override;

 private:
  struct Tasks {
    Launch* launch;
    std::span<const Task> left;
  };
  struct Record {};
  using Item = std::variant<Record, Mark, Tasks, Job>;
  enum class Progress : uint8_t { Done, Yielded, Blocked };
  enum class State : uint8_t { Idle, Running, Parked };

  void push(Item item);
  void run();
  void wake();
  Job waker();
  Progress advance(Item& item);
  Progress advance(Tasks& tasks);
  Progress run_task(Launch& launch, const Task& task);
  Progress run_collective(Launch& launch, const Task& task, std::span<void* const> addresses);
  bool strike_faults(Launch& launch, const Task& task);
  void pass_record();
  bool has_passed(uint64_t records, SimStream& waiter);
  void check(Launch& launch, std::span<const Task> tasks);
  void report(const Error& error);

  const std::shared_ptr<SimState> device_;
  const size_t id_;

  // Only the thread that submits uses these.
  uint64_t records_submitted_ = 0;
  VectorClock clock_;
  const Event* unrecorded_ = nullptr;  // an event that was awaited too early; the next task reports it

  std::mutex mutex_;
  Ring<Item> queue_;
  State state_ = State::Idle;
  bool woken_ = false;               // wake() came while it was running, so it must not park
  std::shared_ptr<SimStream> self_;  // keeps the stream alive while it has work
  uint64_t records_passed_ = 0;
  std::vector<Mark> waiters_;  // each with the count that it waits for
  std::optional<Error> error_;

  // Only the job that runs the queue uses these.
  std::optional<Item> current_;
  std::vector<void*> addresses_;
  std::vector<Mark> released_;
  bool inside_kernel_ = false;
  std::optional<int> hangs_until_;  // it hangs while Faults::clears() has this value
  std::shared_ptr<Fabric::Ticket> ticket_;
  std::minstd_rand shuffle_;
};

}  // namespace jumar::hal
