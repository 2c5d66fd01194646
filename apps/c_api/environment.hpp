#pragma once

#include <jumar/options.hpp>

#include "table.hpp"

namespace jumar::c_api {

struct Logger {
  int severity = ORT_LOGGING_LEVEL_WARNING;  // the least that is written
  std::string id;
  OrtLoggingFunction function = nullptr;  // null writes to standard error
  void* parameter = nullptr;

  void operator()(LogLevel level, std::string_view text) const;
};

}  // namespace jumar::c_api

/// Defaults for sessions. A session copies them, so it may outlive its environment.
struct OrtEnv {
  jumar::c_api::Logger logger;
  /// For sessions that ask for the global thread pool. Each still gets threads of its own.
  int global_threads = 0;
};
