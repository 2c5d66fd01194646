#include "runtime/onnx/export/write.hpp"

#include <climits>

#include "messages/values/fail.hpp"

namespace jumar::frontend {
namespace {

using onnx::AttributeProto;

/// Writes a value into `proto`, and gives its type.
struct AttributeWriter {
  AttributeProto& proto;

  AttributeProto::AttributeType operator()(int64_t value) const {
    proto.set_i(value);
    return AttributeProto::INT;
  }
  AttributeProto::AttributeType operator()(float value) const {
    proto.set_f(value);
    return AttributeProto::FLOAT;
  }
  AttributeProto::AttributeType operator()(const std::string& value) const {
    proto.set_s(value);
    return AttributeProto::STRING;
  }
  AttributeProto::AttributeType operator()(const Tensor& value) const {
    *proto.mutable_t() = proto_of(value);
    return AttributeProto::TENSOR;
  }
  AttributeProto::AttributeType operator()(const std::vector<int64_t>& values) const {
    proto.mutable_ints()->Assign(values.begin(), values.end());
    return AttributeProto::INTS;
  }
  AttributeProto::AttributeType operator()(const std::vector<float>& values) const {
    proto.mutable_floats()->Assign(values.begin(), values.end());
    return AttributeProto::FLOATS;
  }
  AttributeProto::AttributeType operator()(const std::vector<std::string>& values) const {
    proto.mutable_strings()->Assign(values.begin(), values.end());
    return AttributeProto::STRINGS;
  }
};

}  // namespace

onnx::TensorProto proto_of(const Tensor& tensor) {
  if (!tensor.has_data() || tensor.dtype() == DType::Undefined) {
    fail(ErrorCode::InvalidArgument, "a constant or attribute has no data");
  }
  onnx::TensorProto proto;
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  if (tensor.dtype() == DType::String) {
    for (int64_t i = 0; i < tensor.size(); ++i) proto.add_string_data(tensor.string_at(i));
  } else if (tensor.size() > 0) {
    proto.set_raw_data(tensor.data(), tensor.byte_size());
  }
  return proto;
}

onnx::ValueInfoProto proto_of(const ValueInfo& info) {
  onnx::ValueInfoProto proto;
  proto.set_name(info.name);
  if (info.kind == ValueKind::Tensor && info.dtype == DType::Undefined && !info.shape) return proto;
  onnx::TypeProto* type = proto.mutable_type();
  if (info.kind == ValueKind::Sequence) type = type->mutable_sequence_type()->mutable_elem_type();
  if (info.kind == ValueKind::Optional) type = type->mutable_optional_type()->mutable_elem_type();
  if (info.kind == ValueKind::Map) {
    type->mutable_map_type()->set_key_type(onnx::TensorProto::INT64);
    type = type->mutable_map_type()->mutable_value_type();
  }
  type->mutable_tensor_type()->set_elem_type(static_cast<int>(info.dtype));
  if (!info.shape) return proto;
  onnx::TensorShapeProto& shape = *type->mutable_tensor_type()->mutable_shape();
  for (const Dimension& axis : *info.shape) {
    onnx::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (!axis.symbol.empty()) dim.set_dim_param(axis.symbol);
    if (axis.size >= 0) dim.set_dim_value(axis.size);
  }
  return proto;
}

void write_attributes(const Attributes& attributes, onnx::NodeProto& node) {
  for (const auto& [name, value] : attributes) {
    AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(std::visit(AttributeWriter{attribute}, value));
  }
}

onnx::GraphProto& add_body(const std::string& name, onnx::NodeProto& node) {
  AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(AttributeProto::GRAPH);
  return *attribute.mutable_g();
}

void write_opsets(const Opsets& opsets, google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  imports.Clear();
  for (const auto& [domain, version] : opsets) {
    onnx::OperatorSetIdProto& opset = *imports.Add();
    opset.set_domain(domain);
    opset.set_version(version);
  }
}

void set_external_data(onnx::TensorProto& tensor, const char* key, std::string value) {
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& entry = *tensor.add_external_data();
  entry.set_key(key);
  entry.set_value(std::move(value));
}

std::string serialize(const onnx::ModelProto& model) {
  if (model.ByteSizeLong() >= INT_MAX) fail(ErrorCode::LimitExceeded, "an ONNX file holds less than 2 GiB");
  return model.SerializeAsString();
}

}  // namespace jumar::frontend
