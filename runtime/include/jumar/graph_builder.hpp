#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <jumar/model.hpp>

namespace jumar {

/// Makes a Model in code, from ONNX operators. A value is known by its name, and "" is an omitted input.
///
///   GraphBuilder graph;
///   const auto x = graph.input("x", DType::F32, {"batch", 4});
///   const auto sum = graph.add("Add", {x, graph.constant(Tensor::of<float>({}, {1}))});
///   graph.output(graph.add("Softmax", {sum}, {{"axis", -1}}), "y");
///   const Model model = graph.build();
///
/// build() checks the graph as loading a file does. A builder is not thread-safe.
class JUMAR_API GraphBuilder {
 public:
  /// A fixed size, or a symbol.
  using Axis = std::variant<int64_t, std::string>;

  struct Node {
    std::string op_type;
    std::vector<std::string> inputs;
    Attributes attributes;
    int outputs = 1;
    std::string name;    // by which graph options and reports know it; made up if empty
    std::string domain;  // empty for ai.onnx
    /// By attribute, such as an If's "then_branch". Each comes from subgraph(), and is copied as it stands.
    std::map<std::string, const GraphBuilder*> bodies;
  };

  /// Operators mean what they do in the newest opset that Jumar knows, until import_opset says otherwise.
  explicit GraphBuilder(const std::string& name = "graph");
  GraphBuilder(GraphBuilder&&) noexcept;
  GraphBuilder& operator=(GraphBuilder&&) noexcept;
  ~GraphBuilder();

  /// For the whole model. A domain other than ai.onnx defaults to version 1.
  void import_opset(const std::string& domain, int version);
  /// A body for If, Loop or Scan. It may read this graph's values.
  GraphBuilder subgraph() const;

  std::string input(const std::string& name, DType dtype, const std::vector<Axis>& shape);
  /// For an open rank, a sequence or an optional.
  std::string input(const ValueInfo& declared);
  /// Copies `tensor`. With the name of an input, it becomes that input's default.
  std::string constant(const Tensor& tensor, const std::string& name = {});

  /// Adds a node of ai.onnx, and gives its one output.
  std::string add(const std::string& op_type, const std::vector<std::string>& inputs,
                  const Attributes& attributes = {});
  std::vector<std::string> add(const Node& node);

  /// Makes `value` the next output, under `name` if one is given.
  void output(const std::string& value, const std::string& name = {});
  /// The same, with a declared type. Jumar needs none, but other readers of serialize()'s result may.
  void output(const std::string& value, const ValueInfo& declared);

  Model build(const LoadOptions& options = {}) const;
  /// The bytes of an ONNX file.
  std::string serialize() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace jumar
