#include "messages/values/numeric.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "messages/values/fail.hpp"

namespace jumar {
namespace {

/// A float of 16 bits or fewer, with a sign bit.
struct Format {
  int mantissa_bits;
  int bias;
  uint16_t largest;   // the code of the largest finite value
  uint16_t infinity;  // 0 if it has none
  uint16_t nan;       // the sign bit alone, where the format has no negative zero or no NaN
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::F16: return {10, 15, 0x7BFF, 0x7C00, 0x7E00};
    case DType::BF16: return {7, 127, 0x7F7F, 0x7F80, 0x7FC0};
    case DType::F8E4M3FN: return {3, 7, 0x7E, 0, 0x7F};
    case DType::F8E4M3FNUZ: return {3, 8, 0x7F, 0, 0x80};
    case DType::F8E5M2: return {2, 15, 0x7B, 0x7C, 0x7E};
    case DType::F8E5M2FNUZ: return {2, 16, 0x7F, 0, 0x80};
    case DType::F4E2M1: return {1, 1, 0x7, 0, 0x8};
    default: fail(ErrorCode::Unsupported, "{} is not a real number type", name_of(dtype));
  }
}

bool lacks_negative_zero(DType dtype) { return dtype == DType::F8E4M3FNUZ || dtype == DType::F8E5M2FNUZ; }

constexpr int kE8M0Bias = 127;
constexpr uint16_t kE8M0NaN = 0xFF;

uint16_t encode_e8m0(double value, Cast mode) {
  if (std::isnan(value)) return kE8M0NaN;
  value = std::abs(value);
  int exponent = value == 0 ? -2 * kE8M0Bias : 2 * kE8M0Bias;
  if (value != 0 && !std::isinf(value)) {
    exponent = std::ilogb(value);
    const double mantissa = std::ldexp(value, -exponent);
    const bool rounds_up = (mode.e8m0_rounding == Rounding::Up && mantissa > 1) ||
                           (mode.e8m0_rounding == Rounding::Nearest && mantissa >= 1.5);
    if (rounds_up) ++exponent;
  }
  const int in_range = std::clamp(exponent, -kE8M0Bias, kE8M0Bias);
  return in_range == exponent || mode.saturate ? in_range + kE8M0Bias : kE8M0NaN;
}

template <class T>
T read(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void write(void* data, int64_t index, T value) {
  std::memcpy(static_cast<std::byte*>(data) + index * sizeof(T), &value, sizeof(T));
}

int scalar_width(DType dtype) {
  if (!is_float(dtype) && !is_integer(dtype) && dtype != DType::Bool) {
    fail(ErrorCode::InvalidArgument, "{} is not a real number type", name_of(dtype));
  }
  return bits_of(dtype);
}

uint64_t load_bits(int width, const void* data, int64_t index) {
  switch (width) {
    case 64: return read<uint64_t>(data, index);
    case 32: return read<uint32_t>(data, index);
    case 16: return read<uint16_t>(data, index);
    default: return (read<uint8_t>(data, index * width / 8) >> (index * width % 8)) & ((1U << width) - 1);
  }
}

void store_bits(int width, void* data, int64_t index, uint64_t bits) {
  if (width == 64) return write<uint64_t>(data, index, bits);
  if (width == 32) return write<uint32_t>(data, index, bits);
  if (width == 16) return write<uint16_t>(data, index, bits);
  if (width == 8) return write<uint8_t>(data, index, bits);
  const int shift = index * width % 8;
  const unsigned mask = ((1U << width) - 1) << shift;
  write<uint8_t>(data, index * width / 8, (read<uint8_t>(data, index * width / 8) & ~mask) | ((bits << shift) & mask));
}

/// Out of range, where ONNX defines nothing, it saturates; NaN gives 0.
int64_t truncate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return static_cast<int64_t>(std::max(value, -0x1p63));
}

}  // namespace

float decode_float(DType dtype, uint16_t bits) {
  constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
  if (dtype == DType::F8E8M0) return (bits & 0xFF) == kE8M0NaN ? kNaN : std::ldexp(1.0F, (bits & 0xFF) - kE8M0Bias);
  if (dtype == DType::BF16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const Format format = format_of(dtype);
  const int sign_bit = 1 << (bits_of(dtype) - 1);
  const int code = bits & (sign_bit - 1);
  const float sign = (bits & sign_bit) != 0 ? -1.0F : 1.0F;
  if (code > format.largest) return code == format.infinity ? sign * std::numeric_limits<float>::infinity() : kNaN;
  if (code == 0 && sign < 0 && lacks_negative_zero(dtype)) return kNaN;
  const int exponent = std::max(code >> format.mantissa_bits, 1);
  const int mantissa = code - ((exponent - 1) << format.mantissa_bits);
  return sign * std::ldexp(static_cast<float>(mantissa), exponent - format.bias - format.mantissa_bits);
}

uint16_t encode_float(DType dtype, double value, Cast mode) {
  if (dtype == DType::F8E8M0) return encode_e8m0(value, mode);
  const Format format = format_of(dtype);
  const int sign = std::signbit(value) ? 1 << (bits_of(dtype) - 1) : 0;
  if (std::isnan(value)) return sign | format.nan;
  const double magnitude = std::min(std::abs(value), 0x1p200);
  // Codes count up with the value, so a mantissa that rounds over carries into the exponent by itself.
  const int exponent = magnitude == 0 ? 1 : std::max(std::ilogb(magnitude) + format.bias, 1);
  const double mantissa = std::nearbyint(std::ldexp(magnitude, format.mantissa_bits + format.bias - exponent));
  const int code = ((exponent - 1) << format.mantissa_bits) + static_cast<int>(mantissa);
  if (code == 0 && lacks_negative_zero(dtype)) return 0;
  if (code <= format.largest) return sign | code;
  if (dtype == DType::F4E2M1 || (mode.saturate && bits_of(dtype) == 8)) return sign | format.largest;
  return sign | (format.infinity != 0 ? format.infinity : format.nan);
}

double load_number(DType dtype, const void* data, int64_t index) {
  if (dtype == DType::F32) return read<float>(data, index);
  if (dtype == DType::F64) return read<double>(data, index);
  if (dtype == DType::U64) return static_cast<double>(read<uint64_t>(data, index));
  if (is_float(dtype)) return decode_float(dtype, load_bits(bits_of(dtype), data, index));
  return static_cast<double>(load_integer(dtype, data, index));
}

int64_t load_integer(DType dtype, const void* data, int64_t index) {
  if (is_float(dtype)) return truncate(load_number(dtype, data, index));
  const int width = scalar_width(dtype);
  const uint64_t bits = load_bits(width, data, index);
  if (dtype == DType::Bool) return bits != 0 ? 1 : 0;
  return is_signed(dtype) ? static_cast<int64_t>(bits << (64 - width)) >> (64 - width) : static_cast<int64_t>(bits);
}

void store_number(DType dtype, void* data, int64_t index, double value, Cast mode) {
  if (dtype == DType::F32) return write(data, index, static_cast<float>(value));
  if (dtype == DType::F64) return write(data, index, value);
  if (is_float(dtype)) return store_bits(bits_of(dtype), data, index, encode_float(dtype, value, mode));
  if (dtype == DType::Bool) return store_integer(dtype, data, index, value != 0 ? 1 : 0);
  if (dtype == DType::U64 && value >= 0x1p63) {
    return write(data, index, value < 0x1p64 ? static_cast<uint64_t>(value) : std::numeric_limits<uint64_t>::max());
  }
  store_integer(dtype, data, index, truncate(value));
}

void store_integer(DType dtype, void* data, int64_t index, int64_t value) {
  if (dtype == DType::F32) return write(data, index, static_cast<float>(value));
  if (is_float(dtype)) return store_number(dtype, data, index, static_cast<double>(value));
  store_bits(scalar_width(dtype), data, index, dtype == DType::Bool && value != 0 ? 1 : value);
}

}  // namespace jumar
