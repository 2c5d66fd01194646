#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include <onnxruntime_c_api.h>
#include <jumar/error.hpp>

// How C++ functions become entries of ONNX Runtime's function table.

namespace jumar::c_api {

// Each of these fills the entries of one subject. All other entries stay stubs.
void define_statuses(OrtApi& api);
void define_environments(OrtApi& api);
void define_memory(OrtApi& api);
void define_session_options(OrtApi& api);
void define_key_values(OrtApi& api);
void define_providers(OrtApi& api);
void define_types(OrtApi& api);
void define_tensors(OrtApi& api);
void define_strings(OrtApi& api);
void define_containers(OrtApi& api);
void define_sessions(OrtApi& api);
void define_runs(OrtApi& api);
void define_bindings(OrtApi& api);

OrtStatus* make_status(OrtErrorCode code, const char* message) noexcept;
/// The status for the exception that is being handled.
OrtStatus* current_status() noexcept;

/// Throws ErrorCode::InvalidArgument unless `condition` holds.
inline void require(bool condition, const char* message) {
  if (!condition) throw Error(ErrorCode::InvalidArgument, message);
}

/// Converts an argument from C. A pointer must not be null where the C++ function takes a reference or a string.
template <class Parameter, class Argument>
Parameter from_c(Argument argument) {
  if constexpr (std::is_reference_v<Parameter>) {
    require(argument != nullptr, "a required argument is null");
    return *argument;
  } else if constexpr (std::is_same_v<Parameter, std::string_view>) {
    require(argument != nullptr, "a required string is null");
    return argument;
  } else {
    return argument;
  }
}

/// A string in an array that the caller gave.
inline std::string text_at(const char* const* texts, size_t index) {
  require(texts != nullptr, "a required array is null");
  return std::string(from_c<std::string_view>(texts[index]));
}

template <class Lambda, class... Parameters, class... Arguments>
void call_from_c(void (Lambda::* /*signature*/)(Parameters...) const, Arguments... arguments) {
  Lambda()(from_c<Parameters>(arguments)...);
}

/// Makes `entry` call a lambda, and return what that throws as a status.
template <class Lambda, class... Arguments>
void define(OrtStatus* (*&entry)(Arguments...) noexcept, Lambda /*lambda*/) {
  entry = [](Arguments... arguments) noexcept -> OrtStatus* {
    try {
      call_from_c(&Lambda::operator(), arguments...);
      return nullptr;
    } catch (...) {
      return current_status();
    }
  };
}

/// Makes `entry` succeed without effect, for a setting that only tunes ONNX Runtime.
template <class... Arguments>
void define_hint(OrtStatus* (*&entry)(Arguments...) noexcept) {
  entry = [](Arguments... /*ignored*/) noexcept -> OrtStatus* { return nullptr; };
}

/// Makes `entry` delete its argument, which may be null.
template <class Object>
void define_release(void (*&entry)(Object*)) {
  entry = [](Object* object) noexcept { delete object; };
}

}  // namespace jumar::c_api
