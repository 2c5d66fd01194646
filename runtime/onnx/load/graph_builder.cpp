#include <jumar/graph_builder.hpp>

#include "messages/values/fail.hpp"
#include "runtime/onnx/export/write.hpp"
#include "runtime/onnx/load/import.hpp"
#include "runtime/onnx/load/load.hpp"
#include "runtime/onnx/registry.hpp"

namespace jumar {

using frontend::proto_of;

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
    frontend::write_opsets(family->opsets, *model.mutable_opset_import());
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
  onnx::TensorProto proto = proto_of(tensor);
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
  frontend::write_attributes(node.attributes, proto);
  for (const auto& [name, body] : node.bodies) {
    if (!body || body == this || body->state_->family != state_->family) {
      fail(ErrorCode::InvalidArgument, "the body '{}' of node '{}' is not from subgraph()", name, proto.name());
    }
    frontend::add_body(name, proto) = body->state_->graph();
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
  onnx::ModelProto proto = state_->finished();
  return frontend::load_model(proto, {}, options);
}

std::string GraphBuilder::serialize() const { return frontend::serialize(state_->finished()); }

}  // namespace jumar
