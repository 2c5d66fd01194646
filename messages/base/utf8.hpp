#pragma once

#include <utf8proc.h>

#include <span>
#include <vector>

#include "messages/values/fail.hpp"

namespace jumar {

inline std::vector<int32_t> to_code_points(std::string_view text) {
  std::vector<int32_t> code_points;
  code_points.reserve(text.size());
  while (!text.empty()) {
    const auto* start = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    const auto length = utf8proc_iterate(start, std::ssize(text), &code_points.emplace_back());
    if (length < 0) fail(ErrorCode::InvalidArgument, "a string is not valid UTF-8");
    text.remove_prefix(length);
  }
  return code_points;
}

inline std::string to_utf8(std::span<const int32_t> code_points) {
  std::string text;
  for (const int32_t code_point : code_points) {
    if (!utf8proc_codepoint_valid(code_point)) fail(ErrorCode::InvalidArgument, "a string is not valid Unicode");
    utf8proc_uint8_t encoded[4];
    text.append(encoded, encoded + utf8proc_encode_char(code_point, encoded));
  }
  return text;
}

}  // namespace jumar
