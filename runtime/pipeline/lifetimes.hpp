#pragma once

#include "runtime/pipeline/stages.hpp"

namespace jumar {

bool is_collective(const frontend::SourceNode& node);

/// Where each value of a graph is made and last read. A place is a point between nodes: place p is just before node p.
class Lifetimes {
 public:
  /// `is_constant` marks the values that each stage can make for itself.
  Lifetimes(const frontend::SourceGraph& graph, std::vector<bool> is_constant);

  int end() const { return static_cast<int>(graph_.nodes.size()); }
  bool is_constant_node(int index) const { return constant_nodes_[index]; }

  /// The values that cross `to`, given a stage's `inputs` at the earlier place `from`.
  std::vector<int> crossing(int from, std::vector<int> inputs, int to) const;
  /// The bytes that cross each place.
  std::vector<double> traffic(const std::vector<double>& bytes) const;
  /// The nodes between two places, with the constant nodes that they need.
  SourcePtr stage(int from, int to, const std::vector<int>& inputs, const std::vector<int>& outputs) const;

 private:
  const frontend::SourceGraph& graph_;
  std::vector<bool> is_constant_;
  std::vector<bool> constant_nodes_;
  std::vector<int> made_;
  std::vector<int> last_;
};

}  // namespace jumar
