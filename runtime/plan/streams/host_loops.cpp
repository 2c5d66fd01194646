#include "runtime/plan/streams/host_loops.hpp"

#include <algorithm>

#include "messages/plan/archive.hpp"
#include "runtime/plan/streams/constraints.hpp"
#include "runtime/plan/streams/streams.hpp"

namespace jumar {
namespace {

/// A loop that is modelled to be shorter would not repay two events and the waking of a thread.
constexpr double kShortestOverlappedUs = 200;

bool is_long_recurrence(const TaskGraph& graph, int task, const Planning& planning) {
  const Command& command = graph.command(task);
  if (command.kind != Command::Kind::Kernel) return false;
  const Kernel& kernel = graph.plan.kernels[command.kernel];
  const auto* loop = std::get_if<Loop>(&kernel.op);
  if (loop == nullptr || loop->carried == 0) return false;
  return planning.engines.cost(graph.tasks[task].engine, jumar::bind(kernel, planning.hints())).us >=
         kShortestOverlappedUs;
}

}  // namespace

bool overlap_host_loops(TaskGraph& graph, const Planning& planning, const Target& target) {
  const bool is_automatic = StreamPolicy::parse(planning.options.streams).kind == StreamPolicy::Kind::Auto;
  if (!is_automatic || !target.profile->is_host() || target.profile->threads == 1) return false;
  if (stream_limit(target) == 1 || stream_count(graph.tasks) > 1) return false;

  bool moved = false;
  std::optional<int> first;  // a recurrence that no task so far waits for
  for (int task = 0; task < std::ssize(graph.tasks); ++task) {
    if (first && std::ranges::binary_search(graph.tasks[task].after, *first)) first.reset();
    if (!is_long_recurrence(graph, task, planning)) continue;
    if (!first) {
      first = task;
      continue;
    }
    // The tasks between the two prepare the second one's inputs, so they go with it.
    for (int between = *first + 1; between <= task; ++between) graph.tasks[between].stream = 1;
    first.reset();
    moved = true;
  }
  return moved;
}

}  // namespace jumar
