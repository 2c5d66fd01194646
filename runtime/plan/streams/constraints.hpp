#pragma once

#include "runtime/plan/tasks.hpp"

// The rules that hold under every stream policy.

namespace jumar {

/// The user's label, or else the partition's.
std::string_view label_of(const Task& task);
/// Whether a label or an independent engine decides the task's stream.
bool has_reserved_stream(const Task& task, const Engines& engines);

/// Sets each task's stream: a policy's `proposal`, as changed by labels, independent engines, parallel groups,
/// collective overlap, skip engines and the removal of pointless hops, in that order.
void apply_constraints(std::span<Task> tasks, std::span<const int> proposal, const Engines& engines,
                       bool collective_overlap);

/// Moves tasks to their attached streams, which come last.
void attach_streams(std::span<Task> tasks);

/// Numbers the streams densely, in their order. Those past `limit` share the first ones, which is safe because every
/// stream runs in one topological order.
void renumber_streams(std::span<Task> tasks, int limit);

/// One more than the highest stream.
int stream_count(std::span<const Task> tasks);

}  // namespace jumar
