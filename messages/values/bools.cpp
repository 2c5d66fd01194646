#include "messages/values/bools.hpp"

#include <algorithm>

namespace jumar {

Tensor with_clean_bools(Tensor tensor) {
  if (tensor.dtype() != DType::Bool || tensor.data() == nullptr) return tensor;
  const std::span bytes(reinterpret_cast<const uint8_t*>(tensor.data()), tensor.byte_size());
  uint8_t bits_in_use = 0;
  for (const uint8_t byte : bytes) bits_in_use |= byte;
  if (bits_in_use <= 1) return tensor;
  Tensor clean(DType::Bool, tensor.shape());
  std::ranges::transform(bytes, clean.values<bool>().begin(), [](uint8_t byte) { return byte != 0; });
  return clean;
}

void clean_bools(Value& value) {
  if (value.tensor.dtype() == DType::Bool) value.tensor = with_clean_bools(std::move(value.tensor));
  for (Value& item : value.items) clean_bools(item);
}

}  // namespace jumar
