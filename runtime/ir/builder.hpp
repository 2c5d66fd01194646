#pragma once

#include <functional>
#include <optional>

#include "runtime/ir/graph.hpp"
#include "runtime/ir/symbols.hpp"

namespace jumar {

/// What every pass of one compilation shares.
struct PassContext {
  Symbols& symbols;
  ConstantStore& constants;
  /// Runs a bound kernel on the host, to fold constants.
  std::vector<Value> (*evaluate)(const Kernel& kernel, std::span<const Value> inputs);
  int threads = 1;  // the number of threads that the plan's host kernels will have
};

class Builder;

/// A value of a graph under construction. runtime/ir/ops.hpp has the functions that make one from others.
/// A default-constructed Var is null, and stands for an absent value.
struct Var {
  Builder* builder = nullptr;
  ValueId id = -1;
  const Graph* graph = nullptr;  // set in place of `builder` by `of`

  /// A value of a finished graph. It can be inspected and matched against patterns, but nothing can be built from it.
  static Var of(const Graph& graph, ValueId id) { return {nullptr, id, &graph}; }

  explicit operator bool() const { return builder != nullptr || graph != nullptr; }
  /// These references last as long as the builder or the graph.
  const Type& type() const;
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  int rank() const { return type().rank(); }
  /// A negative axis counts from the end. Throws if there is no such axis.
  const Size& dim(int64_t axis) const;
  /// Null unless this is a constant.
  const ConstantPtr& constant() const;
  /// The node that computes this value, or null for an input or a constant.
  const Node* producer() const;
  /// One of the producer's inputs.
  Var operand(size_t index) const;
  /// The producer's primitive, if it is a T.
  template <class T>
  const T* made_by() const {
    const Node* node = producer();
    return node ? node->as<T>() : nullptr;
  }
};

/// Appends primitives to a graph. It merges equal nodes, and folds those whose inputs are all constants, lazily and
/// only where the result is not much larger than the inputs.
class Builder {
 public:
  Builder(const PassContext& context, std::shared_ptr<std::vector<Origin>> origins);
  Builder(const Builder&) = delete;
  ~Builder();

  const PassContext& context() const;
  Symbols& symbols() const { return context().symbols; }
  const std::shared_ptr<std::vector<Origin>>& origin_table() const;
  /// The ONNX nodes that the next primitives come from.
  void set_origins(std::vector<int> origins);
  /// Adds the origins of the nodes that made `replaced`, because the next primitives take over their work.
  void add_origins(std::span<const Var> replaced);
  const std::vector<int>& origins() const;

  Var input(Type type);
  Var constant(Tensor tensor);
  Var constant(ConstantPtr constant);
  /// A constant equal to `folded`, whose recipe tells later passes how it was made. See Constant::recipe_as.
  Var with_recipe(Var folded, Constant::Recipe recipe);
  /// Adds a primitive as given, with no checks: the shape rules are in runtime/ir/ops.hpp.
  std::vector<Var> add(Op op, std::span<const Var> inputs, std::vector<Type> outputs,
                       std::shared_ptr<const Graph> body = {});
  Var add(Op op, std::initializer_list<Var> inputs, Type output);
  /// As add, but neither merged nor folded: for random numbers, and for work that a pass wants to keep as it is.
  std::vector<Var> add_verbatim(Op op, std::span<const Var> inputs, std::vector<Type> outputs,
                                std::shared_ptr<const Graph> body = {});

  const GraphValue& value(ValueId id) const;
  const Node& node(int index) const;

  /// The graph that computes `outputs`, pruned. The builder cannot be used afterwards.
  Graph finish(std::span<const Var> outputs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The values that replace a node's outputs, or nothing to keep the node as it is.
using Replacement = std::optional<std::vector<Var>>;

/// Replaces a node of one output with `x`, or keeps the node if `x` is null.
inline Replacement replace_with(Var x) { return x ? Replacement({x}) : std::nullopt; }

/// Gets a node of the old graph, and its inputs in the new one.
using RewriteRule = std::function<Replacement(Builder& builder, const Node& node, std::span<const Var> inputs)>;

/// Rebuilds `graph` node by node under `rule`, and prunes it. A rule matches backwards through Var::producer, in the
/// new graph, so a pattern is replaced at its last node and its other nodes die unless something else reads them.
Graph rewrite(const Graph& graph, const PassContext& context, const RewriteRule& rule);

}  // namespace jumar
