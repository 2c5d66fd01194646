#include "runtime/plan/assemble.hpp"

namespace jumar {

Plan assemble(TaskGraph graph, const Synchronisation& synchronisation, const BodyEngines& bodies,
              const Planning& planning) {
  Plan plan = std::move(graph.plan);
  plan.commands = commands_of(graph.tasks, synchronisation);
  plan.streams = synchronisation.streams;
  plan.events = synchronisation.ids;
  plan.notifies = planning.options.notifies;

  // The event that joins the parts of a split stream is a control edge.
  for (const EventEdge& event : synchronisation.events) graph.tasks[event.to].wait_for(event.from);
  PlanReport& report = planning.report;
  for (Task& task : graph.tasks) {
    report.tasks.push_back(
        {task.engine, task.partition, task.command.stream, std::move(task.reads), std::move(task.after)});
    const auto* loop = task.command.kernel < 0 ? nullptr : std::get_if<Loop>(&plan.kernels[task.command.kernel].op);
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
