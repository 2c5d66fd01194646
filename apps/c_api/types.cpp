// Types and shapes, as a model declares them or as a value has them.

#include "types.hpp"

#include <algorithm>
#include <ranges>

namespace jumar::c_api {
namespace {

using TensorInfo = OrtTensorTypeAndShapeInfo;

OrtTypeInfo wrapped(const Container& container, OrtTypeInfo content) {
  auto inner = std::make_shared<const OrtTypeInfo>(std::move(content));
  switch (container.kind) {
    case ValueKind::Map: return {.kind = ONNX_TYPE_MAP, .map = {container.key, std::move(inner)}};
    case ValueKind::Optional: return {.kind = ONNX_TYPE_OPTIONAL, .optional = {std::move(inner)}};
    default: return {.kind = ONNX_TYPE_SEQUENCE, .sequence = {std::move(inner)}};
  }
}

OrtTypeInfo tensor_of_any_shape(DType dtype) { return {.kind = ONNX_TYPE_TENSOR, .tensor = {dtype}}; }

/// The first dimensions, as many as the caller's array holds.
std::span<const Dimension> dimensions_for(const TensorInfo& info, const void* array, size_t length) {
  const size_t count = std::min(length, info.shape.size());
  require(count == 0 || array != nullptr, "a required array is null");
  return std::span(info.shape).first(count);
}

/// ONNX Runtime gives -1 for a shape with an open dimension.
size_t count_elements(const TensorInfo& info) {
  Dims sizes;
  for (const Dimension& dimension : info.shape) {
    if (dimension.size < 0) return SIZE_MAX;
    sizes.push_back(dimension.size);
  }
  return element_count(sizes);
}

void define_tensor_info(OrtApi& api) {
  define(api.CreateTensorTypeAndShapeInfo, [](TensorInfo*& out) { out = new TensorInfo; });
  define_release(api.ReleaseTensorTypeAndShapeInfo);
  define(api.SetTensorElementType,
         [](TensorInfo& info, ONNXTensorElementDataType type) { info.dtype = from_ort(type); });
  define(api.SetDimensions, [](TensorInfo& info, const int64_t* sizes, size_t rank) {
    require(rank == 0 || sizes != nullptr, "a required array is null");
    info.shape.resize(rank);
    for (size_t axis = 0; axis < rank; ++axis) info.shape[axis].size = sizes[axis];
    info.has_shape = true;
  });
  define(api.SetSymbolicDimensions, [](TensorInfo& info, const char** symbols, size_t count) {
    info.shape.resize(std::max(count, info.shape.size()));
    for (size_t axis = 0; axis < count; ++axis) info.shape[axis].symbol = text_at(symbols, axis);
    info.has_shape = true;
  });

  define(api.GetTensorElementType,
         [](const TensorInfo& info, ONNXTensorElementDataType& out) { out = to_ort(info.dtype); });
  define(api.GetDimensionsCount, [](const TensorInfo& info, size_t& out) { out = info.shape.size(); });
  define(api.GetDimensions, [](const TensorInfo& info, int64_t* sizes, size_t length) {
    std::ranges::transform(dimensions_for(info, sizes, length), sizes, &Dimension::size);
  });
  define(api.GetSymbolicDimensions, [](const TensorInfo& info, const char** symbols, size_t length) {
    std::ranges::transform(dimensions_for(info, static_cast<const void*>(symbols), length), symbols,
                           [](const Dimension& dimension) { return dimension.symbol.c_str(); });
  });
  define(api.GetTensorShapeElementCount, [](const TensorInfo& info, size_t& out) { out = count_elements(info); });
  api.TensorTypeAndShape_HasShape = [](const TensorInfo* info) noexcept { return info->has_shape; };
}

/// Each cast gives null for another kind of type. Its result belongs to the OrtTypeInfo.
void define_casts(OrtApi& api) {
  define(api.CastTypeInfoToTensorInfo, [](const OrtTypeInfo& type, const TensorInfo*& out) {
    out = type.kind == ONNX_TYPE_TENSOR ? &type.tensor : nullptr;
  });
  define(api.CastTypeInfoToSequenceTypeInfo, [](const OrtTypeInfo& type, const OrtSequenceTypeInfo*& out) {
    out = type.kind == ONNX_TYPE_SEQUENCE ? &type.sequence : nullptr;
  });
  define(api.CastTypeInfoToOptionalTypeInfo, [](const OrtTypeInfo& type, const OrtOptionalTypeInfo*& out) {
    out = type.kind == ONNX_TYPE_OPTIONAL ? &type.optional : nullptr;
  });
  define(api.CastTypeInfoToMapTypeInfo, [](const OrtTypeInfo& type, const OrtMapTypeInfo*& out) {
    out = type.kind == ONNX_TYPE_MAP ? &type.map : nullptr;
  });
}

}  // namespace

ONNXTensorElementDataType to_ort(DType dtype) {
  switch (dtype) {
    case DType::U2: return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2;
    case DType::I2: return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2;
    default: return dtype <= DType::F4E2M1 ? ONNXTensorElementDataType(dtype) : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  }
}

DType from_ort(ONNXTensorElementDataType type) {
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) return DType::U2;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) return DType::I2;
  require(static_cast<unsigned>(type) <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1, "the element type is unknown");
  return static_cast<DType>(type);
}

OrtTypeInfo type_of(const ValueInfo& declared) {
  OrtTypeInfo type = tensor_of_any_shape(declared.dtype);
  if (declared.shape) type.tensor = {declared.dtype, *declared.shape, true};
  for (const Container& container : declared.containers | std::views::reverse) type = wrapped(container, type);
  return type;
}

OrtTypeInfo type_of(const Value& value) {
  switch (value.kind) {
    case ValueKind::Optional: return value.items.empty() ? OrtTypeInfo() : type_of(value.items[0]);
    case ValueKind::Map:
      return wrapped({value.kind, value.items[0].tensor.dtype()}, tensor_of_any_shape(value.items[1].tensor.dtype()));
    case ValueKind::Sequence: {
      if (value.items.empty()) return wrapped({value.kind}, tensor_of_any_shape(DType::Undefined));
      const Value& first = value.items[0];
      const bool of_tensors = first.kind == ValueKind::Tensor;
      return wrapped({value.kind}, of_tensors ? tensor_of_any_shape(first.tensor.dtype()) : type_of(first));
    }
    case ValueKind::Tensor: break;
  }
  OrtTypeInfo type{.kind = ONNX_TYPE_TENSOR, .tensor = {.dtype = value.tensor.dtype(), .has_shape = true}};
  for (const int64_t size : value.tensor.shape()) type.tensor.shape.push_back({size});
  return type;
}

void define_types(OrtApi& api) {
  define_release(api.ReleaseTypeInfo);
  define(api.GetOnnxTypeFromTypeInfo, [](const OrtTypeInfo& type, ONNXType& out) { out = type.kind; });
  define(api.GetDenotationFromTypeInfo, [](const OrtTypeInfo& /*type*/, const char*& out, size_t& length) {
    out = "";  // Jumar does not keep denotations
    length = 0;
  });
  define(api.GetSequenceElementType,
         [](const OrtSequenceTypeInfo& sequence, OrtTypeInfo*& out) { out = new OrtTypeInfo(*sequence.element); });
  define(api.GetOptionalContainedTypeInfo,
         [](const OrtOptionalTypeInfo& optional, OrtTypeInfo*& out) { out = new OrtTypeInfo(*optional.content); });
  define(api.GetMapKeyType, [](const OrtMapTypeInfo& map, ONNXTensorElementDataType& out) { out = to_ort(map.key); });
  define(api.GetMapValueType, [](const OrtMapTypeInfo& map, OrtTypeInfo*& out) { out = new OrtTypeInfo(*map.value); });
  define_casts(api);
  define_tensor_info(api);
}

}  // namespace jumar::c_api
