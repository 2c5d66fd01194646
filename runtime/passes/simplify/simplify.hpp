#pragma once

#include "runtime/ir/builder.hpp"

namespace jumar {

/// Applies the rewrites that suit every device. It finds GELU and the composites in the spellings that exporters give
/// them, turns float products of dequantised bytes into integer products, and folds constant scales into weights.
Graph simplify(const Graph& graph, const PassContext& context);

}  // namespace jumar
