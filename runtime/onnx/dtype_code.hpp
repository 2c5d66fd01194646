#pragma once

#include <jumar/dtype.hpp>

#include "messages/values/fail.hpp"

namespace jumar::frontend {

/// The element type with this number in TensorProto.DataType.
inline DType dtype_from_code(int64_t code) {
  if (code <= 0 || code > static_cast<int>(DType::I2)) {
    fail(code > 0 ? ErrorCode::Unsupported : ErrorCode::InvalidModel, "{} is not a known element type", code);
  }
  return static_cast<DType>(code);
}

}  // namespace jumar::frontend
