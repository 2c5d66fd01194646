#include <fmt/format.h>

#include <array>
#include <new>

#include "messages/values/fail.hpp"

namespace jumar {

std::string_view name_of(ErrorCode code) {
  static constexpr std::array<std::string_view, 12> kNames = {
      "invalid_argument",   "invalid_model", "unsupported",       "not_found",    "already_exists", "limit_exceeded",
      "resource_exhausted", "cancelled",     "deadline_exceeded", "device_fault", "unavailable",    "internal"};
  return kNames.at(static_cast<size_t>(code));
}

void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, fmt::vformat(format, args));
}

void throw_broken_invariant(const char* condition, const char* file, int line) {
  fail(ErrorCode::Internal, "a bug in Jumar: `{}` does not hold at {}:{}", condition, file, line);
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::ResourceExhausted, "out of host memory"};
  } catch (const std::exception& error) {
    return {ErrorCode::Internal, error.what()};
  } catch (...) {
    return {ErrorCode::Internal, "an exception of unknown type"};
  }
}

}  // namespace jumar
