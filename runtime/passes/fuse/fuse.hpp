#pragma once

#include <string>
#include <vector>

#include "messages/plan/tile_program.hpp"
#include "runtime/ir/builder.hpp"

namespace jumar {

struct FusionReport {
  /// Vector work that stays apart from the vector work that reads it.
  struct Declined {
    std::vector<int> producer;  // origins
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
/// composites and Loop bodies. It adds no guard. Stream labels and control edges bound the partitions that it is given.
Fusion fuse(const Graph& graph, const PassContext& context);

}  // namespace jumar
