#pragma once

#include "runtime/plan/tasks.hpp"

namespace jumar {

void run_stream_passes(TaskGraph& graph, std::span<const StreamPass> passes, const Planning& planning);

/// Every engine's graph hook by priority; then the partition hook of each partition that has one stream and one batch
/// label.
void run_hooks(TaskGraph& graph, const Planning& planning);

}  // namespace jumar
