// Values in general, and tensors of numbers.

#include <jumar/session.hpp>

#include "types.hpp"
#include "values.hpp"

using jumar::DType;
using jumar::Tensor;
using jumar::Value;
using jumar::ValueKind;

OrtValue::OrtValue(Value value) {
  const bool is_filled_optional = value.kind == ValueKind::Optional && !value.items.empty();
  content = std::move(is_filled_optional ? value.items[0] : value);
  if (content.kind != ValueKind::Tensor || content.tensor.dtype() != DType::String) return;
  strings = std::make_shared<std::vector<std::string>>();
  for (int64_t i = 0; i < content.tensor.size(); ++i) strings->emplace_back(content.tensor.string_at(i));
  content = Tensor(DType::String, content.tensor.shape(), nullptr);
}

const Tensor& OrtValue::tensor() const {
  jumar::c_api::require(content.kind == ValueKind::Tensor, "the value is not a tensor");
  return content.tensor;
}

std::vector<std::string>& OrtValue::texts() const {
  jumar::c_api::require(strings != nullptr, "the value is not a tensor of strings");
  return *strings;
}

Value OrtValue::to_jumar() const {
  if (strings) return Tensor::of_strings(content.tensor.shape(), *strings);
  return content;
}

namespace jumar::c_api {
namespace {

/// A tensor with a type and a shape, but no data yet.
Tensor described(const int64_t* shape, size_t rank, ONNXTensorElementDataType type) {
  require(rank == 0 || shape != nullptr, "the shape is null");
  require(type != ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, "the element type is undefined");
  return {from_ort(type), Dims(shape, shape + rank), nullptr};
}

size_t bytes_needed(const Tensor& tensor) { return byte_count(tensor.dtype(), tensor.size()); }

std::shared_ptr<void> freed_by(OrtAllocator& allocator, void* data) {
  return {data, [&allocator](void* block) { allocator.Free(&allocator, block); }};
}

OrtValue allocate_tensor(OrtAllocator& allocator, const Tensor& description) {
  if (is_builtin(allocator) || description.dtype() == DType::String || description.size() == 0) {
    return OrtValue(Tensor(description.dtype(), description.shape()));
  }
  require_host(*allocator.Info(&allocator));
  Handover handover(allocator);
  void* data = handover.array<std::byte>(bytes_needed(description));
  handover.keep();
  return OrtValue(Tensor(description.dtype(), description.shape(), freed_by(allocator, data)));
}

void check_callers_data(const Tensor& description, const void* data, size_t length) {
  require(description.dtype() != DType::String, "a tensor of strings cannot use the caller's memory");
  require(data != nullptr || description.size() == 0, "the data is null");
  if (length >= bytes_needed(description)) return;
  throw Error(ErrorCode::InvalidArgument, description.describe() + " needs " +
                                              std::to_string(bytes_needed(description)) + " bytes, but has " +
                                              std::to_string(length));
}

const Tensor& numbers_of(const OrtValue& value) {
  require(!value.strings, "a tensor of strings has no plain data; use the functions for strings");
  return value.tensor();
}

void* element_at(const Tensor& tensor, std::span<const int64_t> location) {
  require(location.size() == tensor.shape().size(), "the location must have one index for each axis");
  require(bits_of(tensor.dtype()) >= 8, "elements of less than a byte have no address");
  int64_t offset = 0;
  for (size_t axis = 0; axis < location.size(); ++axis) {
    require(location[axis] >= 0 && location[axis] < tensor.shape()[axis], "the location is outside the tensor");
    offset = offset * tensor.shape()[axis] + location[axis];
  }
  return tensor.data() + offset * (bits_of(tensor.dtype()) / 8);
}

void define_creation(OrtApi& api) {
  define(api.CreateTensorAsOrtValue,
         [](OrtAllocator& allocator, const int64_t* shape, size_t rank, ONNXTensorElementDataType type,
            OrtValue*& out) { out = new OrtValue(allocate_tensor(allocator, described(shape, rank, type))); });
  define(api.CreateTensorWithDataAsOrtValue,
         [](const OrtMemoryInfo& memory, void* data, size_t length, const int64_t* shape, size_t rank,
            ONNXTensorElementDataType type, OrtValue*& out) {
           require_host(memory);
           const Tensor description = described(shape, rank, type);
           check_callers_data(description, data, length);
           OrtValue value(Tensor::borrow(description.dtype(), description.shape(), data));
           value.memory = memory;
           out = new OrtValue(std::move(value));
         });
  define(api.CreateTensorWithDataAndDeleterAsOrtValue,
         [](OrtAllocator& deleter, void* data, size_t length, const int64_t* shape, size_t rank,
            ONNXTensorElementDataType type, OrtValue*& out) {
           require_host(*deleter.Info(&deleter));
           const Tensor description = described(shape, rank, type);
           check_callers_data(description, data, length);
           out = new OrtValue(Tensor(description.dtype(), description.shape(), freed_by(deleter, data)));
         });
  define_release(api.ReleaseValue);
}

void define_description(OrtApi& api) {
  define(api.HasValue, [](const OrtValue& value, int& out) { out = value.has_value(); });
  define(api.IsTensor, [](const OrtValue& value, int& out) { out = value.content.kind == ValueKind::Tensor; });
  define(api.IsSparseTensor, [](const OrtValue& /*value*/, int& out) { out = 0; });
  define(api.GetValueType, [](const OrtValue& value, ONNXType& out) { out = type_of(value.content).kind; });
  define(api.GetTypeInfo, [](const OrtValue& value, OrtTypeInfo*& out) {
    out = value.has_value() ? new OrtTypeInfo(type_of(value.content)) : nullptr;
  });
  define(api.GetTensorTypeAndShape, [](const OrtValue& value, OrtTensorTypeAndShapeInfo*& out) {
    out = new OrtTensorTypeAndShapeInfo(type_of(value.tensor()).tensor);
  });
  define(api.GetTensorElementTypeAndShapeDataReference,
         [](const OrtValue& value, ONNXTensorElementDataType& type, const int64_t*& shape, size_t& rank) {
           type = to_ort(value.tensor().dtype());
           shape = value.tensor().shape().data();
           rank = value.tensor().shape().size();
         });
  define(api.GetTensorMemoryInfo, [](const OrtValue& value, const OrtMemoryInfo*& out) { out = &value.memory; });
  define(api.GetTensorSizeInBytes, [](const OrtValue& value, size_t& out) { out = numbers_of(value).byte_size(); });
}

}  // namespace

Value clone(const Value& value) {
  if (value.kind == ValueKind::Tensor) return value.tensor.clone();
  Value copy(value.kind, {});
  for (const Value& item : value.items) copy.items.push_back(clone(item));
  return copy;
}

void copy_into(const Tensor& from, const OrtValue& to) {
  if (from.dtype() != to.tensor().dtype() || from.shape() != to.tensor().shape()) {
    throw Error(ErrorCode::InvalidArgument, from.describe() + " does not fit into " + to.tensor().describe());
  }
  if (to.strings) {
    to.texts() = std::move(OrtValue(from).texts());
  } else {
    copy_tensor(from, to.tensor());
  }
}

void define_tensors(OrtApi& api) {
  define_creation(api);
  define_description(api);
  define(api.GetTensorMutableData, [](OrtValue& value, void*& out) { out = numbers_of(value).data(); });
  define(api.GetTensorData, [](const OrtValue& value, const void*& out) { out = numbers_of(value).data(); });
  define(api.TensorAt, [](OrtValue& value, const int64_t* location, size_t rank, void*& out) {
    require(rank == 0 || location != nullptr, "the location is null");
    out = element_at(numbers_of(value), {location, rank});
  });
  define(api.CopyTensors, [](const OrtEnv* /*env*/, const OrtValue* const* sources, OrtValue* const* targets,
                             OrtSyncStream* /*stream*/, size_t count) {
    for (size_t i = 0; i < count; ++i) copy_into(value_at(sources, i).to_jumar().tensor, value_at(targets, i));
  });
}

}  // namespace jumar::c_api
