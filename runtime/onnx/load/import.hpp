#pragma once

#include <unordered_map>

#include "runtime/onnx/load/function.hpp"
#include "runtime/onnx/load/tensors.hpp"

namespace jumar::frontend {

/// By domain, where ai.onnx is "".
using Opsets = std::map<std::string, int64_t>;
using GraphPtr = std::shared_ptr<const SourceGraph>;

/// What all of a model's graphs refer to. A function whose body waits for its inputs' types keeps it after the load.
struct Environment {
  explicit Environment(DataSources sources) : tensors(std::move(sources)) {}

  TensorReader tensors;
  int64_t ir_version = 0;
  bool defer_weights = false;
  std::map<std::string, std::shared_ptr<const OperatorDefinition>> custom;       // by qualified name
  std::map<std::pair<std::string, std::string>, onnx::FunctionProto> functions;  // by qualified name and overload
};

std::string canonical_domain(const std::string& domain);
/// Such as "Relu" or "ai.onnx.ml.Scaler".
std::string qualified_name(const std::string& domain, const std::string& op_type);
bool is_standard(const onnx::NodeProto& node, std::string_view op_type);
/// `inherited`, overridden by `imports`. Throws for a version that is newer than Jumar.
Opsets opsets_of(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports, Opsets inherited = {});

/// The names of one graph or function body while it is imported. They point into its proto.
class Scope {
 public:
  Scope(const Opsets& opsets, Scope* parent) : opsets(opsets), parent_(parent) {}

  /// Throws if the name has a source already. The empty name gives kAbsent.
  int define(const std::string& name);
  /// For a function's input that the call omits.
  void define_absent(const std::string& name) { values_.emplace(name, kAbsent); }
  std::optional<int> find_own(std::string_view name) const;
  /// A name from an enclosing graph becomes a capture, or a copy if it is a constant.
  int find(const std::string& name);

  const Opsets& opsets;
  SourceGraph graph;
  std::vector<int> captured;             // the parent's values, in the order of graph.captures
  std::vector<std::string> outer_names;  // all that was found outside, constants too

 private:
  Scope* parent_;
  std::unordered_map<std::string_view, int> values_;
};

/// Checks ONNX graphs and turns them into SourceGraphs.
class Importer {
 public:
  explicit Importer(std::shared_ptr<Environment> environment) : environment_(std::move(environment)) {}

  /// Throws one error that lists every unsupported operator.
  GraphPtr import_model(const onnx::GraphProto& proto, const Opsets& opsets);

 private:
  /// A function's call site, without the names that do not affect its body.
  struct Call {
    onnx::NodeProto node;
    std::vector<std::string> captures;  // what its graph attributes read; the body takes them as further inputs
    Opsets opsets;
  };
  struct Expansion {
    std::shared_ptr<const SourceFunction> function;  // null while its body is being imported
    int64_t nodes = 0;
    int depth = 0;
  };
  struct Unsupported {
    std::vector<std::string> first_nodes;
    int64_t nodes = 0;
  };
  using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

  // import.cpp
  void import_graph(const onnx::GraphProto& proto, Scope& scope);
  void import_nodes(const Nodes& nodes, Scope& scope, const std::string& name_prefix);
  SourceNode import_node(const onnx::NodeProto& proto, std::string name, Scope& scope);
  void import_attributes(const onnx::NodeProto& proto, SourceOperator& op, SourceNode& node, Scope& scope);
  Attribute import_attribute(const onnx::AttributeProto& proto);
  ConstantPtr import_constant(const onnx::NodeProto& proto);
  void count(int64_t nodes, int depth);
  void check_supported() const;

  // calls.cpp
  /// Makes `node` a call of a model-local or standard function, if there is one. It drops absent inputs and outputs.
  bool import_call(const onnx::NodeProto& proto, SourceOperator& op, SourceNode& node, Scope& scope);
  std::shared_ptr<const SourceFunction> expand(const Call& call, const SourceOperator& op);
  SourceNode import_stated(const Call& call, const SourceOperator& op);
  GraphPtr import_body(onnx::FunctionProto function, const Call& call);
  GraphPtr import_typed_body(const Call& call, int opset, std::span<const Type* const> inputs);

  std::shared_ptr<Environment> environment_;
  std::map<Digest, Expansion> expansions_;
  std::map<std::string, Unsupported> unsupported_;
  int64_t nodes_ = 0;
  int depth_ = 0;
  int deepest_ = 0;
};

}  // namespace jumar::frontend
