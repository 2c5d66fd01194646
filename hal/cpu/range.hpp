#pragma once

#include <algorithm>
#include <cstdint>

namespace jumar::hal::cpu {

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t unit) { return divide_up(a, unit) * unit; }

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// Part `index` of `parts` nearly equal ones, cut at multiples of `unit`.
inline Range share(int64_t total, int64_t parts, int64_t index, int64_t unit = 1) {
  const int64_t units = divide_up(total, unit);
  return {std::min(total, units * index / parts * unit), std::min(total, units * (index + 1) / parts * unit)};
}

/// The places in [0, count) at which `place * stride + offset` lies in [0, limit).
inline Range places_inside(int64_t count, int64_t stride, int64_t offset, int64_t limit) {
  const int64_t begin = std::min(count, offset >= 0 ? 0 : (-offset - 1) / stride + 1);
  return {begin, std::clamp(limit <= offset ? 0 : (limit - offset - 1) / stride + 1, begin, count)};
}

}  // namespace jumar::hal::cpu
