#pragma once

#include "runtime/plan/target.hpp"
#include "runtime/plan/tasks.hpp"

namespace jumar {

/// The trips of a recurrence wait for each other, so it cannot keep several cores busy. Where two long ones are
/// independent, as the directions of an LSTM are, this moves the second to another stream of the host. It acts only
/// under the policy "auto", and returns whether it moved any.
bool overlap_host_loops(TaskGraph& graph, const Planning& planning, const Target& target);

}  // namespace jumar
