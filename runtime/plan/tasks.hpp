#pragma once

#include "hal/profile.hpp"
#include "runtime/plan/adjacency.hpp"
#include "runtime/plan/partition.hpp"

namespace jumar {

/// A kernel or a copy.
struct Task {
  Command command;  // its stream is logical until the plan is assembled
  int engine = 0;
  int partition = -1;                    // -1 for a copy
  const NodeOptions* options = nullptr;  // never null
  std::string label;                     // its partition's
  std::vector<int> reads;                // the tasks whose results it takes, ascending
  std::vector<int> after;                // those and the sources of its control edges, ascending
  hal::Cost cost;                        // once a policy needs it
  bool all_reduce = false;
  bool in_place = false;

  void wait_for(int task);
};

/// Tasks in topological order, and the tables that they index. Each arena buffer is still on its own.
struct TaskGraph {
  Plan plan;  // without commands and origins
  std::vector<Task> tasks;
};

/// Gives every value a place, and adds a copy wherever one is needed on the other side. Views become aliases, and
/// producers write straight into outputs and concatenations, where the bytes are contiguous at every size. `boundary`
/// says where the graph's inputs and outputs lie; an output that cannot grow in place loses its `grows_from`.
TaskGraph make_tasks(const PartitionedGraph& graph, const Engines& engines, const NodeRules& rules, Boundary& boundary);

/// For each task, those that wait for it, ascending.
Adjacency successors_of(std::span<const Task> tasks);

/// Puts `tasks` into `order`, which is topological, and renumbers their edges.
void reorder(std::vector<Task>& tasks, std::span<const int> order);

}  // namespace jumar
