#pragma once

#include <optional>

#include "runtime/ir/graph.hpp"

// Which values can share bytes. Only what holds at every size counts, so nothing here adds a guard. With `aligned`,
// as on an NPU, a part must start at a multiple of 64 bytes.

namespace jumar {

/// Where `node` is a Reshape or a contiguous slice: the byte offset of its output in its input.
std::optional<Size> alias_offset(const Graph& graph, const Node& node, bool aligned);

/// Where `node` is a Concat whose parts lie one after another: each part's byte offset in its output.
std::optional<std::vector<Size>> concat_offsets(const Graph& graph, const Node& node, bool aligned);

}  // namespace jumar
