#pragma once

#include "runtime/ir/builder.hpp"
#include "runtime/onnx/load/source.hpp"

// A loop that only appends to a carried value need not carry it. Its pieces are stacked and then joined, which keeps
// the loop's shapes stable and its time linear.

namespace jumar {

/// For each of the `carried` values, the axis along which `body` appends to it, or nothing if `body` uses it in any
/// other way. The carried values start at the body's input `first_input` and output `first_output`.
std::vector<std::optional<int64_t>> appended_axes(const frontend::SourceGraph& body, size_t first_input,
                                                  size_t first_output, size_t carried);

/// An empty tensor that the body gets in place of the initial value `first`, so that it returns only the new piece.
Var emptied(Builder& body, Var first, int64_t axis);
/// Whether `piece` has the type of `first`, but for its length along `axis`.
bool continues(Var first, Var piece, int64_t axis);
/// Joins `first` and each row of `pieces` along `axis`.
Var with_pieces(Var first, Var pieces, int64_t axis);

}  // namespace jumar
