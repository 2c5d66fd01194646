#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace jumar::hal {

/// Starts threads, which a limit on processes or address space may forbid at any time. Not thread-safe.
class ThreadStarter {
 public:
  /// Debuggers and profilers show `name`, which has at most 15 characters.
  explicit ThreadStarter(const char* name) : name_(name) {}

  /// The result is not joinable if the system refuses. After a refusal the system is not asked again for a while.
  std::thread try_start(std::function<void()> body);

 private:
  const char* name_;
  std::chrono::steady_clock::time_point retry_at_;
};

}  // namespace jumar::hal
