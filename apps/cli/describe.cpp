#include "describe.hpp"

#include <fmt/format.h>

namespace jumar::cli {

std::string describe_type(const Value& value) {
  switch (value.kind) {
    case ValueKind::Sequence: return fmt::format("sequence of {}", value.items.size());
    case ValueKind::Optional:
      return value.items.empty() ? "empty optional" : "optional " + describe_type(value.items[0]);
    case ValueKind::Map: return fmt::format("map of {}", value.items.at(0).tensor.size());
    default: return value.tensor.describe();
  }
}

std::string describe_element(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::String) return fmt::format("{:?}", tensor.string_at(index));
  if (tensor.dtype() == DType::U64) return fmt::to_string(static_cast<uint64_t>(tensor.integer_at(index)));
  if (tensor.dtype() == DType::F64) return fmt::to_string(tensor.number_at(index));
  if (is_float(tensor.dtype())) return fmt::format("{:.7g}", tensor.number_at(index));
  return fmt::to_string(tensor.integer_at(index));
}

Tensor as_real(const Tensor& tensor) {
  if (tensor.dtype() != DType::C64 && tensor.dtype() != DType::C128) return tensor;
  Dims shape = tensor.shape();
  shape.push_back(2);
  return {tensor.dtype() == DType::C64 ? DType::F32 : DType::F64, shape, tensor.storage()};
}

}  // namespace jumar::cli
