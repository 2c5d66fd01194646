#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "hal/executor/executor.hpp"

namespace jumar::actors {

/// Rings for each thread that has waited for 25 to 50 ms. One timer serves them all, because setting and cancelling a
/// timer for each request would add a tenth to the time of a small one. Thread-safe.
class SharedAlarm : public std::enable_shared_from_this<SharedAlarm> {
 public:
  /// While this lives, the alarm may call `ring`, on the executor's timer thread. The executor must outlive it.
  class Sleeper {
   public:
    Sleeper(SharedAlarm& alarm, hal::Job ring);
    Sleeper(const Sleeper&) = delete;
    ~Sleeper();

   private:
    friend SharedAlarm;

    SharedAlarm& alarm_;
    hal::Job ring_;
    bool has_seen_tick_ = false;
  };

  explicit SharedAlarm(hal::Executor& executor) : executor_(executor) {}

 private:
  /// Needs the mutex.
  void set_timer();
  void tick();

  hal::Executor& executor_;
  std::mutex mutex_;
  std::vector<Sleeper*> sleepers_;
  bool is_timer_set_ = false;
};

}  // namespace jumar::actors
