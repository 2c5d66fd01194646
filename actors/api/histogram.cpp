#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include <jumar/reports.hpp>

namespace jumar {

void Histogram::add(int64_t nanoseconds) {
  const auto value = static_cast<uint64_t>(std::max<int64_t>(nanoseconds, 4));
  const int shift = std::bit_width(value) - 3;  // leaves the leading bit and two more
  ++counts[std::min<size_t>(shift * 4 + (value >> shift & 3), counts.size() - 1)];
}

int64_t Histogram::quantile_ns(double fraction) const {
  const auto total = static_cast<double>(std::accumulate(counts.begin(), counts.end(), uint64_t{0}));
  const double wanted = std::clamp(std::ceil(fraction * total), 1.0, std::max(total, 1.0));
  double seen = 0;
  for (size_t bucket = 0; bucket < counts.size(); ++bucket) {
    seen += static_cast<double>(counts[bucket]);
    if (seen >= wanted) return static_cast<int64_t>(5 + bucket % 4) << (bucket / 4);
  }
  return 0;
}

}  // namespace jumar
