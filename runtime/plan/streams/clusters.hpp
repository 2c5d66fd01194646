#pragma once

#include <boost/pending/disjoint_sets.hpp>
#include <span>
#include <vector>

#include "runtime/plan/adjacency.hpp"

namespace jumar {

using DisjointSets = boost::disjoint_sets_with_storage<>;

/// For each item, those that must come before it.
using Predecessors = Adjacency;

/// Of the items that are ready, the lowest comes first. Items on or after a cycle are left out.
std::vector<int> topological_order(const Predecessors& predecessors);

/// Merges adjacent items with equal keys, unless an indirect path joins them. Returns each item's cluster; clusters are
/// numbered from 0 in topological order. `predecessors` has no cycle.
std::vector<int> acyclic_clusters(const Predecessors& predecessors, std::span<const int> keys);

}  // namespace jumar
