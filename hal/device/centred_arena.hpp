#pragma once

#include <optional>
#include <span>
#include <vector>

#include "messages/plan/plan.hpp"

// Threads share out a kernel's output from front to back. Where that memory last held a part of another tensor that
// another core worked on, each line must first be taken from that core's cache, which can cost more than computing it.
// So tensors that use the same memory in turn are given the same middle. Each half of it then stays with the same
// cores, and with tensors of one size, each thread's part does.

namespace jumar::hal {

struct CentredArena {
  std::vector<size_t> offsets;  // for each buffer of the plan; only those in the host's arena count
  size_t bytes = 0;
};

/// Places the buffers of a plan that runs in order on the host. It is empty for any other plan, and where it would gain
/// little or take much more than the `packed_bytes` of the plan's own arrangement.
std::optional<CentredArena> centre_arena(const Plan& plan, std::span<const int64_t> symbols, size_t packed_bytes);

}  // namespace jumar::hal
