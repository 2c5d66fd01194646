#pragma once

#include "runtime/plan/place/place.hpp"

namespace jumar {

struct PartitionInfo {
  int engine = 0;
  const NodeOptions* options = nullptr;  // its nodes agree on all that concerns streams
  std::string label;
  std::vector<Partition::Boundary> placeholders;  // only where a registered optimiser will see them
  std::vector<Partition::Boundary> ends;
};

/// Partitions are in topological order, control edges included.
struct PartitionedGraph {
  Graph graph;
  std::vector<int> partition_of;  // for each node
  std::vector<PartitionInfo> partitions;
};

/// Groups adjacent nodes of one engine and label. A view joins a neighbour, so that it hinders no fusion.
/// Throws ErrorCode::InvalidArgument if control edges make a cycle.
PartitionedGraph partition(PlacedGraph placed, const Planning& planning);

}  // namespace jumar
