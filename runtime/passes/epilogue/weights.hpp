#pragma once

#include "runtime/ir/builder.hpp"

namespace jumar {

/// Folds the constant scales and shifts that follow an F32 convolution or matmul, such as a BatchNorm's, into its
/// constant weights. What remains of them is at most one Add. Other types are left alone, because scaled weights are
/// rounded again: that would show in narrower types, and those who choose F64 expect better.
Graph fold_into_weights(Graph graph, const PassContext& context);

}  // namespace jumar
