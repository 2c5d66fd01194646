#pragma once

#include <atomic>

#include "hal/executor/executor.hpp"

namespace jumar::actors {

/// Counts things that are under way, so that one thread can wait, once, for the last of them.
class Countdown {
 public:
  void add() { count_.fetch_add(1, std::memory_order_relaxed); }
  void remove() {
    if (count_.fetch_sub(1, std::memory_order_acq_rel) == 1) zero_.open();
  }
  void wait(hal::Executor& executor) {
    executor.lend([this] { remove(); }, zero_);
  }

 private:
  std::atomic<int> count_ = 1;  // one is the waiter's own, until it waits
  hal::Latch zero_;
};

}  // namespace jumar::actors
