#include "runtime/onnx/export/export.hpp"

#include <set>
#include <unordered_set>

#include "messages/values/fail.hpp"
#include "runtime/onnx/export/write.hpp"
#include "runtime/onnx/load/load.hpp"
#include "runtime/onnx/registry.hpp"

namespace jumar::frontend {
namespace {

constexpr size_t kMaxInlineBytes = 1024;

/// By value.
using Names = std::vector<std::string>;

Names pick(const Names& names, const std::vector<int>& values) {
  Names picked;
  for (const int value : values) picked.push_back(value == kAbsent ? "" : names[value]);
  return picked;
}

class Exporter {
 public:
  Exported run(const SourceGraph& graph) && {
    Opsets opsets;
    write_graph(graph, {}, opsets, *model_.mutable_graph());
    opsets.emplace("", kNewestOpset);
    write_opsets(opsets, *model_.mutable_opset_import());
    model_.set_ir_version(onnx::IR_VERSION);
    return {serialize(model_), std::move(weights_)};
  }

 private:
  /// No two values of the model get one name, so that no body hides a value that it captures.
  Names name_values(const SourceGraph& graph, const Names& captured) {
    Names names(graph.values.size());
    for (size_t i = 0; i < captured.size(); ++i) names[graph.captures[i]] = captured[i];
    const auto name = [&](int value) {
      if (!names[value].empty()) return;
      names[value] = graph.values[value].name;
      while (!used_names_.insert(names[value]).second) names[value] += "#" + std::to_string(used_names_.size());
    };
    for (const int value : graph.inputs) name(value);
    for (const int value : graph.outputs) name(value);
    for (int value = 0; value < std::ssize(graph.values); ++value) name(value);
    return names;
  }

  onnx::TensorProto tensor_of(const ConstantPtr& constant) {
    const DType dtype = constant->dtype();
    if (byte_count(dtype, element_count(constant->shape())) <= kMaxInlineBytes) return proto_of(constant->tensor());
    if (listed_.insert(constant->key()).second) weights_.push_back(constant);
    onnx::TensorProto proto;
    proto.set_data_type(static_cast<int>(dtype));
    proto.mutable_dims()->Assign(constant->shape().begin(), constant->shape().end());
    set_external_data(proto, "location", to_hex(constant->key()));
    return proto;
  }

  void write_graph(const SourceGraph& graph, const Names& captured, Opsets& opsets, onnx::GraphProto& proto) {
    const Names names = name_values(graph, captured);
    const auto declaration = [&](int value) {
      ValueInfo info = info_of(graph.values[value]);
      info.name = names[value];
      return proto_of(info);
    };
    for (const int value : graph.inputs) *proto.add_input() = declaration(value);
    for (const int value : graph.outputs) *proto.add_output() = declaration(value);
    for (size_t value = 0; value < graph.values.size(); ++value) {
      const ConstantPtr& constant = graph.values[value].constant;
      if (constant) (*proto.add_initializer() = tensor_of(constant)).set_name(names[value]);
    }
    for (const SourceNode& node : graph.nodes) write_node(node, names, opsets, *proto.add_node());
  }

  void write_node(const SourceNode& node, const Names& names, Opsets& opsets, onnx::NodeProto& proto) {
    const SourceOperator& op = *node.op;
    proto.set_name(op.name);
    proto.set_domain(op.domain);
    proto.set_op_type(op.op_type);
    if (op.function && op.function->body) {
      proto.set_overload(overload_for(op));
    } else if (opsets.emplace(op.domain, op.opset).first->second != op.opset) {
      fail(ErrorCode::Unsupported, "node '{}' cannot be exported beside nodes of another opset", op.name);
    }
    if (op.function && !op.function->body) {
      write_edges(op.function->stated, pick(names, node.inputs), pick(names, node.outputs), opsets, proto);
    } else {
      write_edges(node, names, names, opsets, proto);
    }
  }

  void write_edges(const SourceNode& node, const Names& read, const Names& written, Opsets& opsets,
                   onnx::NodeProto& proto) {
    for (const std::string& name : pick(read, node.inputs)) proto.add_input(name);
    for (const std::string& name : pick(written, node.outputs)) proto.add_output(name);
    write_attributes(node.op->attributes, proto);
    for (const auto& [name, body] : node.op->bodies) {
      write_graph(*body, pick(read, node.captures.at(name)), opsets, add_body(name, proto));
    }
  }

  /// Each bound body becomes an overload of its own, which keeps the calling node's operator as it is.
  std::string overload_for(const SourceOperator& op) {
    const SourceGraph& body = *op.function->body;
    const auto [entry, is_new] = overloads_.try_emplace(&body, std::to_string(overloads_.size()));
    if (!is_new) return entry->second;
    onnx::FunctionProto& function = *model_.add_functions();
    function.set_domain(op.domain);
    function.set_name(op.op_type);
    function.set_overload(entry->second);
    const Names names = name_values(body, {});
    for (const int value : body.inputs) function.add_input(names[value]);
    for (const int value : body.outputs) function.add_output(names[value]);
    for (size_t value = 0; value < body.values.size(); ++value) {
      if (!body.values[value].constant) continue;
      onnx::NodeProto& node = *function.add_node();
      node.set_op_type("Constant");
      node.add_output(names[value]);
      onnx::AttributeProto& attribute = *node.add_attribute();
      attribute.set_name("value");
      attribute.set_type(onnx::AttributeProto::TENSOR);
      *attribute.mutable_t() = tensor_of(body.values[value].constant);
    }
    Opsets opsets;
    for (const SourceNode& node : body.nodes) write_node(node, names, opsets, *function.add_node());
    write_opsets(opsets, *function.mutable_opset_import());
    return entry->second;
  }

  onnx::ModelProto model_;
  std::vector<ConstantPtr> weights_;
  std::set<Digest> listed_;
  std::unordered_set<std::string> used_names_ = {""};
  std::map<const SourceGraph*, std::string> overloads_;
};

}  // namespace

Exported export_graph(const SourceGraph& graph) { return Exporter().run(graph); }

}  // namespace jumar::frontend
