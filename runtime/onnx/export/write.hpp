#pragma once

#include "runtime/onnx/load/import.hpp"

// Jumar's values as ONNX's messages.

namespace jumar::frontend {

onnx::TensorProto proto_of(const Tensor& tensor);
/// A map gets integer keys: Jumar does not keep their type, and takes either.
onnx::ValueInfoProto proto_of(const ValueInfo& info);
void write_attributes(const Attributes& attributes, onnx::NodeProto& node);
onnx::GraphProto& add_body(const std::string& name, onnx::NodeProto& node);
void write_opsets(const Opsets& opsets, google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports);
void set_external_data(onnx::TensorProto& tensor, const char* key, std::string value);
std::string serialize(const onnx::ModelProto& model);

}  // namespace jumar::frontend
