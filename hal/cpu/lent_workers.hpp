#pragma once

#include <algorithm>
#include <functional>
#include <utility>

#include "hal/executor/workers.hpp"

namespace jumar::hal::cpu {

/// While it lives, constants that this thread reads or computes may spread over `workers`.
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

  /// Cuts `bytes` into a part for each of them, at multiples of 256 KiB.
  static void spread(size_t bytes, const std::function<void(size_t first, size_t count)>& visit) {
    constexpr size_t kUnit = 256 << 10;
    const size_t part = (bytes / current().size() / kUnit + 1) * kUnit;
    current().parallel_for(static_cast<int64_t>((bytes + part - 1) / part),
                           [&](int64_t index, int) { visit(index * part, std::min(part, bytes - index * part)); });
  }

 private:
  static inline thread_local Workers* current_ = nullptr;
  Workers* outer_;
};

}  // namespace jumar::hal::cpu
