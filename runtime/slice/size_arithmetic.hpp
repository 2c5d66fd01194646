#pragma once

#include "runtime/ir/builder.hpp"

namespace jumar {

/// What `node` computes, as expressions, given its operands' elements. Every shape involved is constant.
/// Nothing, where the primitive has no such form or would fail when run.
std::optional<std::vector<Size>> compute_sizes(Var result, const std::vector<std::vector<Size>>& operands);

}  // namespace jumar
