#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#define JUMAR_API __attribute__((visibility("default")))

namespace jumar {

enum class ErrorCode {
  InvalidArgument,  // an input, option or call that is wrong
  InvalidModel,     // a file or graph that breaks ONNX's rules
  Unsupported,      // a valid model or request that Jumar or the device cannot run
  NotFound,
  AlreadyExists,
  LimitExceeded,      // input past a stated limit
  ResourceExhausted,  // memory, streams, events or queue space
  Cancelled,
  DeadlineExceeded,
  DeviceFault,
  Unavailable,  // a device or node that cannot be reached
  Internal,
};

/// The code in snake case, such as "invalid_model".
JUMAR_API std::string_view name_of(ErrorCode code);

/// The one error type. Its message names the graph, the ONNX node, the shapes and what to do, as far as they are known.
class JUMAR_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const { return code_; }

  /// This error with "`context`: " before its message.
  Error within(const std::string& context) const { return {code_, context + ": " + what()}; }

 private:
  ErrorCode code_;
};

}  // namespace jumar
