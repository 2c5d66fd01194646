#include "messages/values/half_scan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace jumar {
namespace {

/// Whether `flaws` gives 0 for all elements. It is tested after each block, so that the loop is vectorised.
template <class Bits, class Flaws>
bool is_flawless(std::span<const std::byte> bytes, Flaws flaws) {
  constexpr size_t kBlock = 1024;
  const size_t count = bytes.size() / sizeof(Bits);
  Bits found = 0;
  for (size_t first = 0; first < count && found == 0; first += kBlock) {
    for (size_t i = first; i < std::min(first + kBlock, count); ++i) {
      Bits bits = 0;
      std::memcpy(&bits, bytes.data() + i * sizeof bits, sizeof bits);
      found |= flaws(bits);
    }
  }
  return found == 0;
}

uint32_t flaws_as_f16(uint32_t bits) {
  const float size = std::abs(std::bit_cast<float>(bits));
  // The last place of 0.5 is that of F16's smallest numbers.
  const auto rounded = std::bit_cast<uint32_t>(size + 0.5F - 0.5F);
  return (bits & 0x1FFF) | (rounded ^ std::bit_cast<uint32_t>(size)) | uint32_t{!(size <= 65504)};
}

}  // namespace

HalfScan::HalfScan(DType dtype)
    : dtype_(dtype),
      fits_bf16_(dtype == DType::F32 || dtype == DType::BF16),
      fits_f16_(dtype == DType::F32 || dtype == DType::F16) {}

void HalfScan::add(std::span<const std::byte> bytes) {
  if (dtype_ == DType::F32) {
    fits_bf16_ = fits_bf16_ && is_flawless<uint32_t>(bytes, [](uint32_t bits) { return bits & 0xFFFF; });
    fits_f16_ = fits_f16_ && is_flawless<uint32_t>(bytes, [](uint32_t bits) { return flaws_as_f16(bits); });
  } else {
    fits_f16_ = fits_f16_ && is_flawless<uint16_t>(bytes, [](uint16_t bits) { return (bits & 0x7C00) == 0x7C00; });
  }
}

}  // namespace jumar
