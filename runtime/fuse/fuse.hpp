#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "messages/tile_program.hpp"
#include "runtime/ir/builder.hpp"

namespace jumar {

struct FuseOptions {
  /// A node's stream label, as any number. Only nodes with equal labels fuse. Unset, all are equal.
  std::function<int(const Node&)> label;
  /// (before, after) in Graph::origins. The result's nodes keep this order where the graph's did.
  std::vector<std::pair<int, int>> control_edges;
  /// An NPU's unified buffer; 0 for the host.
  int64_t buffer_bytes = 0;
};

struct FusionReport {
  struct Group {
    std::vector<int> origins;                    // in Graph::origins
    std::shared_ptr<const TileProgram> program;  // its `groups` are the schedule groups
    int64_t bytes_saved = 0;                     // of memory traffic, at the sizes compiled for
  };
  /// Vector work that stays apart from the vector work that reads it.
  struct Declined {
    std::vector<int> producer;  // origins
    std::vector<int> consumer;
    std::string reason;
  };
  std::vector<Group> groups;
  std::vector<Declined> declined;
};

struct Fusion {
  Graph graph;
  FusionReport report;
};

/// Replaces groups of vector primitives by Fused nodes. A primitive that joins no other stays as it is, and so do
/// composites and Loop bodies. It adds no guard.
Fusion fuse(const Graph& graph, const PassContext& context, const FuseOptions& options = {});

}  // namespace jumar
