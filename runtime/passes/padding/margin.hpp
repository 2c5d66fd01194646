#pragma once

#include <optional>

#include "runtime/ir/builder.hpp"

namespace jumar::padding {

/// A score of this size has overflowed for all purposes: its rounding error alone decides the softmax.
constexpr double kBeyondAnyScore = 1e30;

/// A key gets a weight of exactly zero if its mask lies at least this far below the largest mask of the same query.
/// Nothing if the attention's scores might make up for the penalty that its mask gives.
std::optional<double> hiding_margin(const Graph& graph, const Node& attention, const PassContext& context);

}  // namespace jumar::padding
