#pragma once

#include "runtime/ir/builder.hpp"

// Runs pattern rules over a graph.

namespace jumar {

/// Knows which values are read by more than one node. A rule that took over the work of such a value's producer would
/// have that work done twice.
class Sharing {
 public:
  void mark(Var x);
  /// False for a null Var.
  bool is_shared(Var x) const;

 private:
  std::vector<bool> shared_;
};

/// Gets a value that has just been built, and returns an equal value to use in its place, or a null Var.
using ValueRule = std::function<Var(Var y, const Sharing& sharing)>;

/// Rebuilds `graph`, and offers the first result of each node to `rule`. It leaves the bodies of loops as they are.
Graph apply_rule(const Graph& graph, const PassContext& context, const ValueRule& rule);

}  // namespace jumar
