#pragma once

#include "messages/plan/op.hpp"

namespace jumar::hal::ascend::codegen {

/// A float output as float64 arithmetic gives it, and how far rounding to float32 may move each element from that.
struct BoundedOutput {
  Tensor exact;  // F64
  Tensor bound;  // F64; NaN where there is none, as beside an infinity
};

/// Runs a bound Fused kernel in float64, and carries a first-order bound on the error through each instruction. The
/// kernel's own casts still round. `function_error` is the relative error of approximated functions such as Exp. The
/// entry of an output that is not of floats means nothing.
std::vector<BoundedOutput> run_with_error_bounds(const Kernel& kernel, std::span<const Value> inputs,
                                                 double function_error);

}  // namespace jumar::hal::ascend::codegen
