#pragma once

#include <jumar/dtype.hpp>

#include "messages/values/fail.hpp"

namespace jumar::frontend {

/// The element type with this number in TensorProto.DataType.
inline DType dtype_from_code(int64_t code) {
  constexpr int64_t kFloat6E2M3 = 27;
  constexpr int64_t kFloat6E3M2 = 28;
  if (code == kFloat6E2M3 || code == kFloat6E3M2) {
    fail(ErrorCode::Unsupported, "6-bit floats are not supported; export the model with 4-bit or 8-bit types");
  }
  if (code <= 0 || code > static_cast<int>(DType::I2)) {
    fail(code > 0 ? ErrorCode::Unsupported : ErrorCode::InvalidModel, "{} is not a known element type", code);
  }
  return static_cast<DType>(code);
}

}  // namespace jumar::frontend
