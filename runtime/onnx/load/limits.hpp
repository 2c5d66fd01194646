#pragma once

#include <cstdint>

// docs/limits.md explains these. Those on rank and tensor bytes are in jumar/tensor.hpp.

namespace jumar::frontend {

/// Nodes in a model, with every subgraph counted and every function call expanded.
constexpr int64_t kMaxNodes = 1'000'000;
/// Subgraphs and function calls inside each other.
constexpr int kMaxNesting = 64;
/// Protobuf messages or brackets inside each other. A subgraph takes three: a graph, a node and an attribute.
constexpr int kMaxSyntaxDepth = 4 * kMaxNesting;
/// What a model's sparse tensors may fill together, once they are dense.
constexpr int64_t kMaxSparseBytes = int64_t{1} << 31;

}  // namespace jumar::frontend
