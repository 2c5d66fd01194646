#pragma once

#include <fmt/base.h>

#include <jumar/error.hpp>

namespace jumar {

[[noreturn]] void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_broken_invariant(const char* condition, const char* file, int line);

/// Throws an Error with a formatted message.
template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(code, format.get(), fmt::make_format_args(args...));
}

/// The exception being handled, as an Error.
Error current_error();

}  // namespace jumar

/// Holds in every build. It throws ErrorCode::Internal, so that a bug fails one request and not the host's process.
#define JUMAR_ASSERT(condition) \
  ((condition) ? void() : ::jumar::throw_broken_invariant(#condition, __FILE_NAME__, __LINE__))
