#pragma once

#include "runtime/ir/builder.hpp"
#include "runtime/onnx/load/source.hpp"

// A loop that only appends to a carried value need not carry it. Its pieces are stacked and then joined, which keeps
// the loop's shapes stable and its time linear.

namespace jumar {

/// For each of the `carried` values, the axis along which `body` appends to it, if it does nothing else with it.
/// They start at these places among the body's inputs and outputs.
std::vector<std::optional<int64_t>> appended_axes(const frontend::SourceGraph& body, size_t first_input,
                                                  size_t first_output, size_t carried);

/// What the body starts from in place of `first`, so that its result is the piece alone.
Var emptied(Builder& body, Var first, int64_t axis);
/// Whether `piece` has the type of `first`, but for its length along `axis`.
bool continues(Var first, Var piece, int64_t axis);
/// `first`, then the rows of `pieces` in turn.
Var with_pieces(Var first, Var pieces, int64_t axis);

}  // namespace jumar
