#pragma once

#include "runtime/ir/builder.hpp"

namespace jumar {

/// The elements of `result` as size expressions, given those of its operands. Every shape involved must be constant.
/// Returns nothing if the primitive has no such form, or would fail when run.
std::optional<std::vector<Size>> compute_sizes(Var result, const std::vector<std::vector<Size>>& operands);

}  // namespace jumar
