#pragma once

#include <compare>
#include <memory>
#include <vector>

#include "messages/plan/plan.hpp"

namespace jumar {

/// A value's index in its graph.
using ValueId = int;

struct Graph;

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<int> origins;           // the ONNX nodes that it does work for, in Graph::origins
  std::shared_ptr<const Graph> body;  // a Loop's body, which shares this graph's symbols and origins

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
};

struct GraphValue {
  Type type;
  int producer = -1;     // in Graph::nodes; -1 for an input or a constant
  ConstantPtr constant;  // its shape may differ from `type`'s by a reshape
};

/// Primitives in topological order, each value assigned once. An output may be an input, a constant or a repeat.
struct Graph {
  std::vector<GraphValue> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::shared_ptr<std::vector<Origin>> origins;  // one table for all graphs made from one slice

  const Type& type(ValueId value) const { return values[value].type; }
  /// The node that computes `value`, or null for an input or a constant.
  const Node* producer(ValueId value) const {
    return values[value].producer < 0 ? nullptr : &nodes[values[value].producer];
  }
};

/// In a list of consumers, stands for the graph's outputs.
constexpr int kGraphOutput = -1;

/// Lists, for each value, the nodes that read it, in ascending order and once for each use. Then comes kGraphOutput,
/// once for each use as an output.
std::vector<std::vector<int>> consumers_of(const Graph& graph);
Kernel kernel_of(const Graph& graph, const Node& node);
/// `graph` without the nodes and constants that no output needs, renumbered. Inputs and collectives stay.
Graph prune(Graph graph);
/// One line per node, for people.
std::string to_string(const Graph& graph);

}  // namespace jumar
