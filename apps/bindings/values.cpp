#include "bindings/values.hpp"

#include <algorithm>

namespace jumar::bindings {

Tensor with_plain_bools(Tensor tensor) {
  if (tensor.dtype() != DType::Bool) return tensor;
  const std::span bytes(reinterpret_cast<const uint8_t*>(tensor.data()), tensor.byte_size());
  uint8_t bits_in_use = 0;
  for (const uint8_t byte : bytes) bits_in_use |= byte;
  if (bits_in_use <= 1) return tensor;
  Tensor plain(DType::Bool, tensor.shape());
  std::ranges::transform(bytes, plain.values<bool>().begin(), [](uint8_t byte) { return byte != 0; });
  return plain;
}

}  // namespace jumar::bindings
