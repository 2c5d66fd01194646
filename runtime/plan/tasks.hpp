#pragma once

#include <deque>

#include "hal/device/profile.hpp"
#include "runtime/plan/adjacency.hpp"
#include "runtime/plan/place/partition.hpp"

namespace jumar {

inline constexpr hal::Cost kNoCost;

/// A kernel or a copy. The stream passes go over all tasks many times, so it holds only what they read.
struct Task {
  int command = 0;  // in TaskGraph::plan
  int stream = 0;   // before any stream is split
  int engine = 0;
  int partition = -1;                    // -1 for a copy
  const NodeOptions* options = nullptr;  // never null
  std::string_view label;                // the label of its partition
  const hal::Cost* cost = &kNoCost;      // estimate_costs() sets it, if a policy needs it
  Ids reads;                             // the tasks whose results it takes, ascending
  Ids after;                             // those and the sources of its control edges, ascending
  bool all_reduce = false;
  bool in_place = false;

  void wait_for(int task);
};

/// Tasks in topological order, and the tables that they index. Each arena buffer is still on its own.
struct TaskGraph {
  Plan plan;  // without streams, events and origins
  std::vector<Task> tasks;
  std::deque<hal::Cost> costs;

  const Command& command(int task) const { return plan.commands[tasks[task].command]; }
};

/// Gives every value a place, and adds a copy wherever one is needed on the other side. Views become aliases, and
/// producers write straight into outputs and concatenations, where the bytes are contiguous at every size. `boundary`
/// says where the graph's inputs and outputs lie. An output with `grows_from` starts with that input's bytes.
TaskGraph make_tasks(const PartitionedGraph& graph, const Engines& engines, const NodeRules& rules,
                     const Boundary& boundary);

/// For each task, those that wait for it, ascending.
Adjacency successors_of(std::span<const Task> tasks);

/// Puts `tasks` into `order`, which is topological, and renumbers their edges.
void reorder(std::vector<Task>& tasks, std::span<const int> order);

}  // namespace jumar
