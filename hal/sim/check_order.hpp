#pragma once

#include <span>

#include "messages/plan/plan.hpp"

namespace jumar::hal {

/// The strict simulator's checks, on a plan alone and without running a kernel. Throws ErrorCode::Internal, naming both
/// nodes, for a race, a read of bytes that nothing wrote, an operand on the wrong side, or a wait with no record.
void check_order(const Plan& plan, std::span<const int64_t> symbols);

/// Throws ErrorCode::Internal for a wait on `event`, before `task` on its stream, that was issued before its record.
[[noreturn]] void fail_early_wait(const Plan& plan, std::span<const int64_t> symbols, const Command& task, int event);

}  // namespace jumar::hal
