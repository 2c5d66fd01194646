#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <jumar/custom_operator.hpp>
#include <jumar/tensor.hpp>

namespace jumar {

struct Dimension {
  int64_t size = -1;   // -1 if not fixed
  std::string symbol;  // such as "batch"; may be empty
};

/// A sequence, optional or map in a declared type.
struct Container {
  ValueKind kind = ValueKind::Sequence;
  DType key = DType::Undefined;  // of a map
};

/// An input or output, as the model declares it.
struct JUMAR_API ValueInfo {
  std::string name;
  DType dtype = DType::Undefined;               // of a sequence, optional or map: its innermost tensors'
  std::optional<std::vector<Dimension>> shape;  // none if even the rank is open
  ValueKind kind = ValueKind::Tensor;
  bool has_default = false;  // an input that an initialiser fills where a request leaves it out
  /// What holds the tensors, outermost first. A sequence of maps has two entries, and a plain tensor has none.
  std::vector<Container> containers;

  /// Such as "float32[batch,3,?]" or "sequence of int64".
  std::string describe() const;
};

struct ModelMetadata {
  std::string graph_name;
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::string description;
  int64_t model_version = 0;
  int64_t ir_version = 0;
  std::map<std::string, int64_t> opsets;  // by domain; ai.onnx is ""
  std::map<std::string, std::string> properties;
  std::string graph_description;
};

struct NodeInfo {
  std::string name;  // the loader names nodes that have none
  std::string op_type;
  std::vector<std::string> inputs;  // with those that its subgraphs read; omitted ones are left out
  std::vector<std::string> outputs;
};

struct LoadOptions {
  std::vector<CustomOperator> operators;
  /// External data by its `location` in the model. It is copied while the model loads, and hides files of that name.
  std::map<std::string, std::span<const std::byte>> external_data;
  /// Where files of external data lie. It defaults to a model file's own folder; other models read no file without it.
  std::string external_data_folder;
  /// Leaves weights in their files until a compilation needs them. Set it where a cache will supply the plans.
  bool defer_weights = false;
  /// Fixes open dimensions of the inputs and outputs, by their symbol or by their denotation, such as "DATA_BATCH".
  /// A name that the model does not use is ignored.
  std::map<std::string, int64_t> dimensions;
  std::map<std::string, int64_t> denoted_dimensions;
  /// Replaces initialisers of the main graph, each by a tensor of the same type and shape. They are copied. A name that
  /// the model does not use is ignored, so several models can take one set.
  std::map<std::string, Tensor> initializers;
};

/// A checked ONNX model. It never changes, and copies share it. Loading throws an Error for a model that is damaged or
/// past a limit, or that lists every operator which Jumar lacks.
class JUMAR_API Model {
 public:
  struct State;

  /// The files stay open, so that packed weights need no second copy in memory. They may be deleted or replaced. If
  /// one is overwritten in place, a later compilation that needs its weights fails with an error.
  static Model from_file(const std::string& path, const LoadOptions& options = {});
  /// `bytes` need not outlive the call.
  static Model from_bytes(std::span<const std::byte> bytes, const LoadOptions& options = {});
  /// ONNX's text syntax: `<ir_version: 10, opset_import: ["": 21]> g (float[N] x) => (float[N] y) { y = Relu(x) }`.
  static Model from_text(std::string_view text, const LoadOptions& options = {});

  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// In the model's order, those with defaults included.
  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  /// The names of the inputs' symbolic dimensions, in order of first use.
  const std::vector<std::string>& symbols() const;
  const ModelMetadata& metadata() const;
  /// The main graph's nodes but for its Constants, each after those that it reads.
  std::vector<NodeInfo> nodes() const;
  /// A hash of the graph and its weights, in hexadecimal. Another version of Jumar may give another.
  std::string digest() const;

  /// This model with any of its main graph's values as its only outputs. Both share their weights.
  Model with_outputs(const std::vector<std::string>& values) const;

  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// A value from an ONNX test directory. Its name may be empty.
struct NamedValue {
  std::string name;
  Value value;
};

/// Reads a `.pb` file: a TensorProto, SequenceProto, OptionalProto or MapProto, which only `kind` tells apart.
JUMAR_API NamedValue read_onnx_value(const std::string& path, ValueKind kind = ValueKind::Tensor);

}  // namespace jumar
