#pragma once

#include "runtime/ir/builder.hpp"

namespace jumar {

/// Rewrites that suit every device. It finds composites and GELU in their exported spellings, and folds a constant
/// scale after a convolution or matmul, such as a BatchNorm's, into the weights. What stays of such a chain is one Add.
Graph simplify(const Graph& graph, const PassContext& context);

}  // namespace jumar
