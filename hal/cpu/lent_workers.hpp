#pragma once

#include <utility>

#include "hal/workers.hpp"

namespace jumar::hal::cpu {

/// While it lives, constants that this thread computes may spread over `workers`.
class LentWorkers {
 public:
  explicit LentWorkers(Workers& workers) : outer_(std::exchange(current_, &workers)) {}
  LentWorkers(const LentWorkers&) = delete;
  ~LentWorkers() { current_ = outer_; }

  /// Without a loan, they run everything on the caller's thread.
  static Workers& current() {
    static InlineWorkers alone;
    return current_ ? *current_ : alone;
  }

 private:
  static inline thread_local Workers* current_ = nullptr;
  Workers* outer_;
};

}  // namespace jumar::hal::cpu
