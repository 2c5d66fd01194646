#include "runtime/plan/assemble.hpp"

namespace jumar {

Plan assemble(TaskGraph graph, const Synchronisation& synchronisation, const BodyEngines& bodies,
              const Planning& planning) {
  Plan plan = std::move(graph.plan);
  std::vector<Command> work = std::exchange(plan.commands, {});
  const std::vector<hal::TimedCommand> sequence = commands_of(graph.tasks, synchronisation);
  plan.commands.reserve(sequence.size());
  auto next_task = graph.tasks.begin();
  for (const auto& [kind, stream, event, cost] : sequence) {
    if (event >= 0) {
      plan.commands.push_back({.kind = kind, .event = event});
    } else {
      plan.commands.push_back(std::move(work[next_task->command]));
      ++next_task;
    }
    plan.commands.back().stream = stream;
  }
  plan.streams = synchronisation.streams;
  plan.events = synchronisation.ids;
  plan.notifies = planning.options.notifies;

  // The event that joins the parts of a split stream is a control edge.
  for (const EventEdge& event : synchronisation.events) graph.tasks[event.to].wait_for(event.from);
  PlanReport& report = planning.report;
  report.tasks.reserve(graph.tasks.size());
  for (const Command& command : plan.commands) {
    if (command.event >= 0) continue;
    const Task& task = graph.tasks[report.tasks.size()];
    report.tasks.push_back({task.engine,
                            task.partition,
                            task.stream,
                            {task.reads.begin(), task.reads.end()},
                            {task.after.begin(), task.after.end()}});
    const auto* loop = command.kernel < 0 ? nullptr : std::get_if<Loop>(&plan.kernels[command.kernel].op);
    if (loop) report.tasks.back().body_engines = bodies.at(loop->body);
  }
  for (int engine = 0; engine < planning.engines.size(); ++engine) {
    report.engines.push_back(planning.engines[engine].name);
    report.composites.push_back(planning.engines[engine].composite);
  }
  report.batch_label = planning.options.batch_label;
  report.hints = planning.context.symbols.hints();
  return plan;
}

void adopt_used_origins(Plan& plan, const std::vector<Origin>& origins) {
  std::map<int, int> renumbered;
  for (Command& command : plan.commands) {
    for (int& origin : command.origins) {
      const auto [entry, is_new] = renumbered.try_emplace(origin, plan.origins.size());
      if (is_new) plan.origins.push_back(origins[origin]);
      origin = entry->second;
    }
  }
}

}  // namespace jumar
