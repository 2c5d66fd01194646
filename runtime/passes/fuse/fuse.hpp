#pragma once

#include <string>
#include <vector>

#include "messages/plan/tile_program.hpp"
#include "runtime/ir/builder.hpp"

namespace jumar {

struct FusionReport {
  /// A producer and a consumer that are both vector work, but were not fused.
  struct Declined {
    std::vector<int> producer;  // both lists hold indices into Graph::origins
    std::vector<int> consumer;
    std::string reason;
  };
  std::vector<Declined> declined;
};

struct Fusion {
  Graph graph;
  FusionReport report;
};

/// Replaces groups of vector primitives by Fused nodes. A primitive that joins no other stays as it is, and so do
/// composites and Loop bodies. It adds no guard. It is given one partition at a time, so it never fuses across a stream
/// label or a control edge.
Fusion fuse(const Graph& graph, const PassContext& context);

}  // namespace jumar
