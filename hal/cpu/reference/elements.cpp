#include "hal/cpu/reference/elements.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "hal/cpu/kernel.hpp"
#include "messages/values/fail.hpp"
#include "messages/values/numeric.hpp"

namespace jumar::hal::cpu {
namespace {

/// From this many elements on, a vectorised cast repays its preparation.
constexpr int64_t kWorthAKernel = 1024;
constexpr uint64_t kSignBit = uint64_t{1} << 63;

uint64_t key_of(double value) {
  if (std::isnan(value)) return UINT64_MAX;
  const auto bits = std::bit_cast<uint64_t>(value + 0.0);
  return bits ^ (static_cast<uint64_t>(static_cast<int64_t>(bits) >> 63) | kSignBit);
}

/// Packed types leave spare bits in their last byte, which must not hold what the memory held before.
void clear_last_byte(const Tensor& x) {
  if (x.size() > 0 && bits_of(x.dtype()) < 8) x.data()[x.byte_size() - 1] = {};
}

}  // namespace

void convert(const Tensor& from, const Tensor& to) {
  JUMAR_ASSERT(from.size() == to.size());
  const DType source = from.dtype();
  const DType target = to.dtype();
  const int64_t size = from.size();
  clear_last_byte(to);
  if (source == target) {
    copy_elements(from, 0, to, 0, size);
  } else if (size >= kWorthAKernel) {
    const Kernel cast{Cast{}, {{source, {size}}}, {{target, {size}}}};
    const Value input = from.reshaped({size});
    copy_elements(run_once(cast, {&input, 1})[0].tensor, 0, to, 0, size);
  } else if (is_float(source) || is_float(target)) {
    for (int64_t i = 0; i < size; ++i) store_number(target, to.data(), i, load_number(source, from.data(), i));
  } else {
    for (int64_t i = 0; i < size; ++i) store_integer(target, to.data(), i, load_integer(source, from.data(), i));
  }
}

Tensor converted(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Tensor result(dtype, x.shape());
  convert(x, result);
  return result;
}

void copy_elements(const Tensor& from, int64_t first, const Tensor& to, int64_t at, int64_t count) {
  if (count == 0) return;
  const int bits = bits_of(from.dtype());
  if (bits >= 8) {
    std::memcpy(to.data() + at * (bits / 8), from.data() + first * (bits / 8), count * (bits / 8));
    return;
  }
  const DType raw = bits == 4 ? DType::U4 : DType::U2;
  for (int64_t i = 0; i < count; ++i) store_integer(raw, to.data(), at + i, load_integer(raw, from.data(), first + i));
}

DType real_type_for(DType dtype) { return dtype == DType::F32 || bits_of(dtype) <= 16 ? DType::F32 : DType::F64; }

DType ring_type_for(DType dtype) {
  if (is_float(dtype)) return real_type_for(dtype);
  return bits_of(dtype) >= 32 ? dtype : DType::I32;
}

uint64_t order_key(const Tensor& x, int64_t index) {
  const DType dtype = x.dtype();
  if (dtype == DType::F32) return key_of(data_of<float>(x)[index]);
  if (dtype == DType::I64) return data_of<uint64_t>(x)[index] ^ kSignBit;
  if (is_float(dtype)) return key_of(load_number(dtype, x.data(), index));
  return load_integer(dtype, x.data(), index) ^ (dtype == DType::U64 ? 0 : kSignBit);
}

AxisSplit::AxisSplit(const Dims& shape, int axis)
    : outer(element_count(std::span(shape).first(axis))),
      length(shape[axis]),
      inner(element_count(std::span(shape).subspan(axis + 1))) {}

}  // namespace jumar::hal::cpu
