#pragma once

#include "runtime/plan/tasks.hpp"

// Each policy proposes a stream for every task. Their numbers need not be dense, and
// runtime/plan/streams/constraints.hpp has the last word.

namespace jumar {

using Streams = std::vector<int>;

/// Merges adjacent tasks of one engine and label, as acyclic_clusters does.
std::vector<int> cluster_tasks(std::span<const Task> tasks, const Engines& engines);

/// A cluster inherits a predecessor's stream where it can, and otherwise takes its engine's next. `limits` are the
/// option engine_streams.
Streams per_engine_streams(std::span<const Task> tasks, std::span<const int> cluster_of, const Engines& engines,
                           const std::map<std::string, int>& limits);

/// One stream, and a second for vector work that can overlap with the cube's.
Streams cube_vector_streams(std::span<const Task> tasks, const Engines& engines);

/// One stream per engine, except that attaching engines join a neighbour.
Streams dynamic_streams(std::span<const Task> tasks, const Engines& engines, bool cpu_overlap);

/// The fewest chains of dependent tasks that cover the graph. Returns each task's chain, numbered by first task.
std::vector<int> cover_with_paths(std::span<const Task> tasks);
/// A stream for each path. Past `limit`, a path joins the stream that is free soonest.
Streams merge_paths(std::span<const Task> tasks, std::span<const int> path_of, int limit);

/// Keeps the tasks' present streams, but lets each continue on an earlier one that is sure to have ended by then.
Streams reuse_ended_streams(std::span<const Task> tasks);

struct ListSchedule {
  Streams streams;
  std::vector<int> order;
};

/// Takes the ready task with the longest way to the end, and puts it on the stream where it starts soonest.
ListSchedule list_schedule(std::span<const Task> tasks, int limit, double event_us);

}  // namespace jumar
