#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "runtime/onnx/load/function.hpp"
#include "runtime/slice/slice.hpp"

// A remainder is one node that stands for all of a graph's nodes from some place on. It shares that graph, so a model
// with many cuts is not copied at each. It reads the values that are alive at that place, and gives the graph's
// outputs.

namespace jumar {

using SharedGraph = std::shared_ptr<const frontend::SourceFunction>;
/// Maps the index of a value in a graph to its index in the tracer's table.
using ValueIds = boost::unordered_flat_map<int, int>;

SharedGraph share(const Region& region);

/// `ids` holds the values that the nodes before `first` have made or read.
frontend::SourceNode make_remainder(SharedGraph graph, size_t first, const ValueIds& ids);
bool is_remainder(const frontend::SourceOperator& op);
/// The `first` and the living `ids` that a remainder was made from.
std::pair<size_t, ValueIds> resumption_of(const frontend::SourceNode& remainder);

/// The graphs that the remainders among `region`'s nodes share.
std::vector<SharedGraph> graphs_shared_by(const Region& region);

}  // namespace jumar
