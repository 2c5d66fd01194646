#pragma once

#include <thread>
#include <vector>

#include "hal/executor/executor.hpp"
#include "hal/executor/ring.hpp"
#include "hal/executor/threads.hpp"

namespace jumar::hal {

/// A queue of jobs that may block, with threads of its own. A thread is added when all are busy. With one thread, jobs
/// run in order.
class BlockingPool {
 public:
  /// Starts the first thread at once, or throws ResourceExhausted.
  BlockingPool(const char* name, size_t max_threads);
  /// Starts no thread before the first job. While the pool has no thread and cannot start one, each post calls
  /// `on_stranded`, which must get some other thread to call run_stranded().
  BlockingPool(const char* name, size_t max_threads, Job on_stranded);
  /// Runs the jobs that are left.
  ~BlockingPool();

  void post(Job job);
  /// If the pool has no thread, runs its next job on the caller's. Returns whether it did.
  bool run_stranded();
  /// Waits until no job is queued or running, and returns how many there have been.
  uint64_t drain();
  bool owns_this_thread();

 private:
  void add_thread();
  void serve();
  bool can_run_next() const { return !jobs_.empty() && running_ < max_threads_; }
  void run_next(std::unique_lock<std::mutex>& lock);

  ThreadStarter starter_;
  size_t max_threads_;
  Job on_stranded_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable drained_;
  Ring<Job> jobs_;
  size_t running_ = 0;
  uint64_t finished_ = 0;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace jumar::hal
