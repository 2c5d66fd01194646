#pragma once

#include "runtime/plan/place/partition.hpp"

namespace jumar {

/// Runs each engine's optimiser on each of its partitions, and joins the results in the partitions' order.
PartitionedGraph optimise(PartitionedGraph input, const Planning& planning);

}  // namespace jumar
