#pragma once

#include <functional>

#include "messages/plan/op.hpp"

namespace jumar::hal::ascend::codegen {

/// One way to compute a kernel's outputs.
using Runner = std::function<std::vector<Tensor>(std::span<const Value> inputs)>;

/// Runs a bound Fused kernel as a tile program, on the host.
Runner tile_program_of(const Kernel& kernel);

/// Runs `candidate` and `references` on several kinds of sample data, at the kernel's real sizes. Each element must
/// agree with one of the references: integers exactly, and floats within a few units in the last place of the
/// narrowest float that the kernel rounds to. `tolerance` is the one for F32. A float may also be as far from
/// float64's result as rounding explains. Returns a description of the first difference, which is empty if there is
/// none.
std::string find_difference(const Kernel& kernel, const Runner& candidate, std::span<const Runner> references,
                            double tolerance);

}  // namespace jumar::hal::ascend::codegen
