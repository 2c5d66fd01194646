#pragma once

#include "runtime/onnx/load/source.hpp"

namespace jumar::frontend {

/// Puts each node after those that it reads, and keeps an order that is right already. Throws for a cycle.
void sort_nodes(SourceGraph& graph);

}  // namespace jumar::frontend
