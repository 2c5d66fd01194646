#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include <jumar/reports.hpp>

namespace jumar {
namespace {

// A bucket is chosen by the position of a value's leading bit, and by the two bits after it.
constexpr int kBucketsPerDoubling = 4;
constexpr int kBitsKept = 3;

}  // namespace

void Histogram::add(int64_t nanoseconds) {
  const auto value = static_cast<uint64_t>(std::max<int64_t>(nanoseconds, kBucketsPerDoubling));
  const int shift = std::bit_width(value) - kBitsKept;
  const size_t bucket = shift * kBucketsPerDoubling + (value >> shift) % kBucketsPerDoubling;
  ++counts[std::min(bucket, counts.size() - 1)];
}

int64_t Histogram::quantile_ns(double fraction) const {
  const auto total = static_cast<double>(std::accumulate(counts.begin(), counts.end(), uint64_t{0}));
  const double wanted = std::clamp(std::ceil(fraction * total), 1.0, std::max(total, 1.0));
  double seen = 0;
  for (size_t bucket = 0; bucket < counts.size(); ++bucket) {
    seen += static_cast<double>(counts[bucket]);
    if (seen < wanted) continue;
    const auto upper_edge = static_cast<int64_t>(kBucketsPerDoubling + bucket % kBucketsPerDoubling + 1);
    return upper_edge << (bucket / kBucketsPerDoubling);
  }
  return 0;
}

}  // namespace jumar
