#pragma once

#include <thread>
#include <vector>

#include "hal/executor/executor.hpp"
#include "hal/executor/ring.hpp"

namespace jumar::hal {

/// Threads for jobs that may block, started when all others are busy. With one thread, jobs run in order.
class ThreadLane {
 public:
  ThreadLane(const char* name, size_t max_threads) : name_(name), max_threads_(max_threads) {}
  /// Runs the jobs that are left.
  ~ThreadLane();

  void post(Job job);
  /// Waits until no job is queued or running, and returns how many there have been.
  uint64_t drain();
  bool owns_this_thread();

 private:
  void serve();

  const char* name_;
  size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable drained_;
  Ring<Job> jobs_;
  size_t running_ = 0;
  uint64_t finished_ = 0;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

/// Names the calling thread for debuggers and profilers, in at most 15 characters.
void name_thread(const char* name);

}  // namespace jumar::hal
