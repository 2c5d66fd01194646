#pragma once

#include <set>

#include "runtime/onnx/load/source.hpp"

namespace jumar::frontend {

/// Of the graph's nodes, and of those in its subgraphs.
inline std::set<std::string, std::less<>> node_names(const SourceGraph& graph) {
  std::set<std::string, std::less<>> names;
  for (const SourceNode& node : graph.nodes) {
    names.insert(node.op->name);
    for (const auto& [attribute, body] : node.op->bodies) names.merge(node_names(*body));
  }
  return names;
}

}  // namespace jumar::frontend
