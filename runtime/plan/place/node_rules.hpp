#pragma once

#include <span>
#include <utility>

#include <jumar/compile_options.hpp>

#include "messages/plan/plan.hpp"

namespace jumar {

/// Finds the options of primitives and tasks, through the ONNX nodes that they do work for.
class NodeRules {
 public:
  NodeRules(const CompileOptions& options, const std::vector<Origin>& origins);

  /// The options of the first of `origins` that has any, or else the defaults.
  const NodeOptions& of(std::span<const int> origins) const;
  bool pinned_to_fp32(std::span<const int> origins) const;
  /// The first of `origins` at either end of a control edge, or -1.
  int control_endpoint(std::span<const int> origins) const;
  /// The control edges between items, given each item's origins.
  std::vector<std::pair<int, int>> control_edges(std::span<const std::span<const int>> items) const;
  const std::string& batch_label(int origin) const;
  std::vector<std::string> names(std::span<const int> origins) const;
  /// Such as "node 'conv1' (Conv)".
  std::string describe(std::span<const int> origins) const;

 private:
  const CompileOptions& options_;
  const std::vector<Origin>& origins_;
  NodeOptions defaults_;
  std::vector<const NodeOptions*> by_origin_;
  std::vector<bool> is_endpoint_;
};

}  // namespace jumar
