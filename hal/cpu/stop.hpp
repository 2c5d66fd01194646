#pragma once

#include <atomic>

// How a timeout, a cancellation or Ctrl-C reaches a running kernel. The request raises one flag, and every kernel
// polls it at least once in about 10 ms of work. A poll is one load from a line that nobody writes.

namespace jumar::hal::cpu {

using StopFlag = std::atomic<bool>;

[[noreturn, gnu::cold]] void throw_cancelled();

/// `stop` is null for work that cannot be stopped, such as folding constants.
inline bool is_raised(const StopFlag* stop) { return stop != nullptr && stop->load(std::memory_order_relaxed); }

inline void throw_if_raised(const StopFlag* stop) {
  if (is_raised(stop)) throw_cancelled();
}

}  // namespace jumar::hal::cpu
