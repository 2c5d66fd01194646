#pragma once

#include <span>

#include "messages/plan.hpp"

namespace jumar::hal {

/// The strict simulator's checks, on a plan alone and without running a kernel. Throws ErrorCode::Internal, naming both
/// nodes, for a race, a read of bytes that nothing wrote, an operand on the wrong side, or a wait with no record.
void check_order(const Plan& plan, std::span<const int64_t> symbols);

}  // namespace jumar::hal
