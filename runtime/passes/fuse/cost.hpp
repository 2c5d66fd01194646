#pragma once

#include "runtime/ir/graph.hpp"
#include "runtime/ir/symbols.hpp"
#include "runtime/passes/fuse/nests.hpp"

namespace jumar::fusion {

/// Rough figures for ranking and refusing fusions. They read the symbols' hints, and so add no guard.
class CostModel {
 public:
  CostModel(const Graph& graph, const Symbols& symbols) : graph_(graph), symbols_(symbols) {}

  double bytes(ValueId value) const;
  /// Of one kernel: its launch, its traffic to memory and its arithmetic.
  double nanoseconds(const Nests& nests) const;

 private:
  double typical(const Size& size) const;

  const Graph& graph_;
  const Symbols& symbols_;
};

}  // namespace jumar::fusion
