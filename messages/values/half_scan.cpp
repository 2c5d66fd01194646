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

constexpr uint32_t kBitsThatBF16Drops = 0xFFFF;
constexpr uint32_t kBitsThatF16Drops = 0x1FFF;
constexpr uint16_t kF16Exponent = 0x7C00;
constexpr float kLargestF16 = 65504;

/// Zero if the float with these bits is exactly a finite F16.
uint32_t flaws_as_f16(uint32_t bits) {
  const float size = std::abs(std::bit_cast<float>(bits));
  // A float's last place at 0.5 is F16's smallest step, so adding 0.5 rounds to a multiple of that step.
  const auto rounded = std::bit_cast<uint32_t>(size + 0.5F - 0.5F);
  return (bits & kBitsThatF16Drops) | (rounded ^ std::bit_cast<uint32_t>(size)) | uint32_t{!(size <= kLargestF16)};
}

}  // namespace

HalfScan::HalfScan(DType dtype)
    : dtype_(dtype),
      fits_bf16_(dtype == DType::F32 || dtype == DType::BF16),
      fits_f16_(dtype == DType::F32 || dtype == DType::F16) {}

void HalfScan::add(std::span<const std::byte> bytes) {
  if (dtype_ == DType::F32) {
    fits_bf16_ = fits_bf16_ && is_flawless<uint32_t>(bytes, [](uint32_t bits) { return bits & kBitsThatBF16Drops; });
    fits_f16_ = fits_f16_ && is_flawless<uint32_t>(bytes, [](uint32_t bits) { return flaws_as_f16(bits); });
  } else {
    fits_f16_ =
        fits_f16_ && is_flawless<uint16_t>(bytes, [](uint16_t bits) { return (bits & kF16Exponent) == kF16Exponent; });
  }
}

}  // namespace jumar
