#pragma once

#include <map>

#include "runtime/onnx/context.hpp"

namespace jumar {
struct CustomOperator;
}

// An operator is one short function that builds primitives, in a file of its family under runtime/onnx/ops:
//
//   Var leaky_relu(Context& node) {
//     const Var x = node.input(0);
//     return ops::select(ops::binary(BinaryOp::Less, x, 0.0), x * node.real("alpha", 0.01F), x);
//   }
//
//   void add_activations(Registry& registry) { registry.add("LeakyRelu", 1, leaky_relu); }

namespace jumar::frontend {

/// The newest version of ai.onnx whose meaning the lowerings know.
constexpr int kNewestOpset = 28;

struct OperatorDefinition {
  using One = Var (*)(Context&);
  /// The result may stop before, or hold null Vars for, the outputs that the node does not want.
  using Many = std::vector<Var> (*)(Context&);

  int since = 1;  // the first opset that has the operator
  One one = nullptr;
  Many many = nullptr;
  std::string_view note;  // for docs/operators.md
  /// For a user's operator. Its HostFunction::identity is all that tells two definitions of one name apart.
  std::shared_ptr<const CustomOperator> custom;
  std::shared_ptr<const HostFunction> kernel;
};

class Registry {
 public:
  using Table = std::map<std::string, std::shared_ptr<const OperatorDefinition>, std::less<>>;

  /// `name` has its domain in front, as in "ai.onnx.ml.Scaler", unless that is ai.onnx. One function serves every opset
  /// from `since` on. `note` tells users of a limit or a choice, if there is one.
  void add(std::string_view name, int since, OperatorDefinition::One lower, std::string_view note = {});
  void add(std::string_view name, int since, OperatorDefinition::Many lower, std::string_view note = {});

  const Table& table() const { return table_; }

 private:
  Table table_;
};

/// Every operator with a lowering. Other standard operators run as their function bodies.
const Registry& builtin_operators();

}  // namespace jumar::frontend
