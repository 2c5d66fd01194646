#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "hal/executor/workers.hpp"

namespace jumar::hal {

/// A job must not throw. One that captures at most two pointers is posted without an allocation.
using Job = std::function<void()>;
using Duration = std::chrono::nanoseconds;
/// Never 0.
using TimerId = uint64_t;

/// Opens once. Its waiter may destroy it as soon as the wait returns.
class Latch {
 public:
  void open();
  bool is_open() const { return state_.load(std::memory_order_acquire) == State::Open; }
  /// For one thread only.
  void wait();

 private:
  enum class State : uint8_t { Closed, Awaited, Open };
  std::atomic<State> state_ = State::Closed;
  std::mutex mutex_;
  std::condition_variable opened_;
  bool signalled_ = false;
};

/// Runs everything that happens later. Jobs have no order among them.
class Executor {
 public:
  virtual ~Executor() = default;

  /// A short job that never blocks, such as an actor's turn. Posted from a job, it follows on the same thread.
  virtual void post(Job job) = 0;
  /// A job that may take long or block, such as a compilation, on a thread apart from the others.
  virtual void post_slow(Job job) = 0;
  /// A host's callback. They run one at a time, in order, on a thread of their own.
  virtual void post_callback(Job job) = 0;

  /// The time since the executor was made.
  virtual Duration now() const = 0;
  /// Posts `job` once `delay` has passed.
  virtual TimerId after(Duration delay, Job job) = 0;
  /// False where the job has been posted already.
  virtual bool cancel(TimerId timer) = 0;

  /// Calls `start`, then runs jobs on the caller's thread until `done` opens. What `start` posts wakes nobody, so a
  /// small request needs no thread hop. Not for use inside a short job.
  virtual void lend(const Job& start, Latch& done) = 0;

  /// Usable from any thread.
  virtual Workers& workers() = 0;

  // A job that runs kernels calls begin_work(), then asks should_yield() after each kernel, and if so ends in yield().

  virtual void begin_work() = 0;
  virtual bool should_yield() = 0;
  /// Posts `rest` behind the jobs that are ready. A virtual clock first lets `modelled` pass.
  virtual void yield(Duration modelled, Job rest) = 0;
};

/// The cores that this process may use, by its CPU affinity and its cgroup's quota.
int available_cores();
/// The bytes that it may use, by the machine's memory and its cgroup's limit.
size_t available_memory();

/// The production executor. At most `threads` threads run short jobs and kernels at once, lent ones included; 0 means
/// available_cores(). Its destructor, which no job may call, runs the jobs that are left and drops the timers.
std::unique_ptr<Executor> make_thread_pool(int threads = 0);

}  // namespace jumar::hal
