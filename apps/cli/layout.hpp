#pragma once

#include <vector>

#include "console.hpp"

namespace jumar::cli {

/// Lays out a graph whose nodes are in topological order. `sources[i]` are the nodes that node i reads. The graph is
/// cut into panels where few values are live, and each is laid out alone, so time grows linearly and a long chain wraps
/// like text. Gives [{width, height, nodes: [[node, x, y]], edges: [[from, to, Bezier points as x, y, ...]]}].
Json lay_out(const std::vector<std::vector<int>>& sources);

}  // namespace jumar::cli
