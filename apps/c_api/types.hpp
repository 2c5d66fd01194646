#pragma once

#include <memory>
#include <vector>

#include <jumar/model.hpp>

#include "table.hpp"

struct OrtTensorTypeAndShapeInfo {
  jumar::DType dtype = jumar::DType::Undefined;
  std::vector<jumar::Dimension> shape;
  bool has_shape = false;  // false if even the rank is open
};

struct OrtSequenceTypeInfo {
  std::shared_ptr<const OrtTypeInfo> element;
};

struct OrtOptionalTypeInfo {
  std::shared_ptr<const OrtTypeInfo> content;
};

struct OrtMapTypeInfo {
  jumar::DType key = jumar::DType::Undefined;
  std::shared_ptr<const OrtTypeInfo> value;
};

/// `kind` says which of the other members applies.
struct OrtTypeInfo {
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  OrtTensorTypeAndShapeInfo tensor;
  OrtSequenceTypeInfo sequence;
  OrtOptionalTypeInfo optional;
  OrtMapTypeInfo map;
};

namespace jumar::c_api {

/// The two enumerations agree up to FLOAT4E2M1, and differ after it.
ONNXTensorElementDataType to_ort(DType dtype);
DType from_ort(ONNXTensorElementDataType type);

OrtTypeInfo type_of(const ValueInfo& declared);
OrtTypeInfo type_of(const Value& value);

}  // namespace jumar::c_api
