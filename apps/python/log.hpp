#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <utility>

#include <nanobind/nanobind.h>
#include <jumar/options.hpp>

namespace jumar::python {

/// Holds a session's log lines until a thread with the GIL takes them. Actors write the log, and they must neither
/// wait for the GIL nor run Python code, which could call back into their session.
class LogQueue {
 public:
  /// Any thread may call it. The oldest line is dropped when too many are waiting.
  void add(LogLevel level, std::string_view text);
  /// Calls `sink(level, text)` for each waiting line. Needs the GIL.
  void deliver(nanobind::handle sink);

 private:
  using Lines = std::deque<std::pair<LogLevel, std::string>>;

  std::mutex mutex_;
  Lines lines_;
  std::atomic<bool> has_lines_ = false;
};

}  // namespace jumar::python
