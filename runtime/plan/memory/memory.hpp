#pragma once

#include "runtime/plan/events/events.hpp"

namespace jumar {

/// Runs operators in place where they may, and lays out each side's arena so that it is small at `hints` and safe at
/// every size. Buffers share bytes only where `order` already separates them, so memory never costs an event.
void plan_memory(TaskGraph& graph, const HappensBefore& order, std::span<const int64_t> hints);

}  // namespace jumar
