#pragma once

#include "runtime/onnx/load/source.hpp"

namespace jumar {

/// Visits the values that a SourceNode or its bodies read. If the node is not const, `visit` may change them.
template <class Node, class Visit>
void for_each_read(Node& node, Visit visit) {
  for (auto& input : node.inputs) {
    if (input != frontend::kAbsent) visit(input);
  }
  for (auto& [body, captures] : node.captures) {
    for (auto& capture : captures) {
      if (capture != frontend::kAbsent) visit(capture);
    }
  }
}

template <class Node, class Visit>
void for_each_write(Node& node, Visit visit) {
  for (auto& output : node.outputs) {
    if (output != frontend::kAbsent) visit(output);
  }
}

/// For each value, the last node that reads it, or -1. The graph's outputs are read one past its last node.
inline std::vector<int> last_reads(const frontend::SourceGraph& graph) {
  std::vector<int> last(graph.values.size(), -1);
  const int end = static_cast<int>(graph.nodes.size());
  for (int index = 0; index < end; ++index) for_each_read(graph.nodes[index], [&](int value) { last[value] = index; });
  for (const int output : graph.outputs) last[output] = end;
  return last;
}

}  // namespace jumar
