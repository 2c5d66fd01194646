#include <jumar/graph_builder.hpp>

#include <climits>

#include "messages/fail.hpp"
#include "runtime/onnx/import.hpp"
#include "runtime/onnx/load.hpp"
#include "runtime/onnx/registry.hpp"

namespace jumar {
namespace {

using onnx::AttributeProto;

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  if (!tensor.has_data() || tensor.dtype() == DType::Undefined) {
    fail(ErrorCode::InvalidArgument, "a constant or attribute has no data");
  }
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  if (tensor.dtype() == DType::String) {
    for (int64_t i = 0; i < tensor.size(); ++i) proto.add_string_data(tensor.string_at(i));
  } else if (tensor.size() > 0) {
    proto.set_raw_data(tensor.data(), tensor.byte_size());
  }
}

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
    write_tensor(value, *proto.mutable_t());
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

onnx::ValueInfoProto proto_of(const ValueInfo& info) {
  if (info.kind == ValueKind::Map) fail(ErrorCode::Unsupported, "the builder cannot declare the map '{}'", info.name);
  onnx::ValueInfoProto proto;
  proto.set_name(info.name);
  if (info.kind == ValueKind::Tensor && info.dtype == DType::Undefined && !info.shape) return proto;
  onnx::TypeProto* type = proto.mutable_type();
  if (info.kind == ValueKind::Sequence) type = type->mutable_sequence_type()->mutable_elem_type();
  if (info.kind == ValueKind::Optional) type = type->mutable_optional_type()->mutable_elem_type();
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

}  // namespace

struct GraphBuilder::State {
  /// What a graph shares with its subgraphs.
  struct Family {
    frontend::Opsets opsets = {{"", frontend::kNewestOpset}};
    int64_t names = 0;
  };

  onnx::GraphProto& graph() { return *model.mutable_graph(); }
  /// The slash keeps it apart from the names that people choose.
  std::string fresh_name(const std::string& stem) const { return stem + "/" + std::to_string(family->names++); }

  const onnx::ModelProto& finished() {
    model.set_ir_version(onnx::IR_VERSION);
    model.set_producer_name("jumar");
    model.clear_opset_import();
    for (const auto& [domain, version] : family->opsets) {
      onnx::OperatorSetIdProto& opset = *model.add_opset_import();
      opset.set_domain(domain);
      opset.set_version(version);
    }
    return model;
  }

  onnx::ModelProto model;
  std::shared_ptr<Family> family = std::make_shared<Family>();
};

GraphBuilder::GraphBuilder(const std::string& name) : state_(std::make_unique<State>()) {
  state_->graph().set_name(name);
}
GraphBuilder::GraphBuilder(GraphBuilder&&) noexcept = default;
GraphBuilder& GraphBuilder::operator=(GraphBuilder&&) noexcept = default;
GraphBuilder::~GraphBuilder() = default;

void GraphBuilder::import_opset(const std::string& domain, int version) {
  state_->family->opsets[frontend::canonical_domain(domain)] = version;
}

GraphBuilder GraphBuilder::subgraph() const {
  GraphBuilder body(state_->fresh_name("body"));
  body.state_->family = state_->family;
  return body;
}

std::string GraphBuilder::input(const std::string& name, DType dtype, const std::vector<Axis>& shape) {
  std::vector<Dimension> dimensions;
  for (const Axis& axis : shape) {
    const auto* size = std::get_if<int64_t>(&axis);
    dimensions.push_back(size ? Dimension{.size = *size} : Dimension{.symbol = std::get<std::string>(axis)});
  }
  return input({name, dtype, std::move(dimensions)});
}

std::string GraphBuilder::input(const ValueInfo& declared) {
  state_->graph().mutable_input()->Add(proto_of(declared));
  return declared.name;
}

std::string GraphBuilder::constant(const Tensor& tensor, const std::string& name) {
  onnx::TensorProto proto;
  write_tensor(tensor, proto);
  proto.set_name(name.empty() ? state_->fresh_name("constant") : name);
  return (*state_->graph().add_initializer() = std::move(proto)).name();
}

std::string GraphBuilder::add(const std::string& op_type, const std::vector<std::string>& inputs,
                              const Attributes& attributes) {
  return add(Node{op_type, inputs, attributes})[0];
}

std::vector<std::string> GraphBuilder::add(const Node& node) {
  onnx::NodeProto proto;
  proto.set_op_type(node.op_type);
  proto.set_domain(node.domain);
  proto.set_name(node.name.empty() ? state_->fresh_name(node.op_type) : node.name);
  proto.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
  std::vector<std::string> outputs;
  for (int i = 0; i < node.outputs; ++i) proto.add_output(outputs.emplace_back(state_->fresh_name(proto.name())));
  for (const auto& [name, value] : node.attributes) {
    AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    attribute.set_type(std::visit(AttributeWriter{attribute}, value));
  }
  for (const auto& [name, body] : node.bodies) {
    if (!body || body == this || body->state_->family != state_->family) {
      fail(ErrorCode::InvalidArgument, "the body '{}' of node '{}' is not from subgraph()", name, proto.name());
    }
    AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    attribute.set_type(AttributeProto::GRAPH);
    *attribute.mutable_g() = body->state_->graph();
  }
  state_->family->opsets.emplace(frontend::canonical_domain(node.domain), 1);
  state_->graph().mutable_node()->Add(std::move(proto));
  return outputs;
}

void GraphBuilder::output(const std::string& value, const std::string& name) { output(value, ValueInfo{name}); }

void GraphBuilder::output(const std::string& value, const ValueInfo& declared) {
  onnx::ValueInfoProto proto = proto_of(declared);
  if (declared.name.empty()) proto.set_name(value);
  if (proto.name() != value) {
    add("Identity", {value});
    state_->graph().mutable_node()->rbegin()->set_output(0, proto.name());
  }
  state_->graph().mutable_output()->Add(std::move(proto));
}

Model GraphBuilder::build(const LoadOptions& options) const {
  return frontend::load_model(state_->finished(), {}, options);
}

std::string GraphBuilder::serialize() const {
  const onnx::ModelProto& model = state_->finished();
  if (model.ByteSizeLong() >= INT_MAX) fail(ErrorCode::LimitExceeded, "an ONNX file holds less than 2 GiB");
  return model.SerializeAsString();
}

}  // namespace jumar
