#include "runtime/compile.hpp"

#include "hal/cpu/kernel.hpp"
#include "messages/plan/op_traits.hpp"
#include "runtime/batch/images.hpp"
#include "runtime/ir/composites.hpp"
#include "runtime/passes/offload/offload.hpp"
#include "runtime/passes/simplify/selections.hpp"
#include "runtime/passes/simplify/simplify.hpp"
#include "runtime/plan/assemble.hpp"
#include "runtime/plan/layers.hpp"
#include "runtime/plan/memory/memory.hpp"
#include "runtime/plan/optimise.hpp"
#include "runtime/plan/place/precision.hpp"
#include "runtime/plan/place/support.hpp"
#include "runtime/plan/streams/constraints.hpp"
#include "runtime/plan/streams/hooks.hpp"
#include "runtime/plan/streams/host_loops.hpp"

namespace jumar {
namespace {

enum class Scope : uint8_t { Slice, LoopBody };

Plan plan_graph(Graph graph, const Planning& planning, const Target& target, Scope scope, Boundary& boundary);

/// A loop's body runs in order, on one side.
BodyPlanner body_planner(const Planning& outer, const Target& target, const std::vector<Origin>& origins,
                         BodyEngines& bodies) {
  return [&](Graph graph, Side side) {
    const Engines engines = outer.engines.within_loop(side);
    PlanReport report;
    const Planning planning{outer.context, outer.options, engines, outer.rules, outer.answers, report};
    const Target one_stream{.profile = target.profile, .max_streams = 1};
    Boundary plain;
    auto body = std::make_shared<Plan>(plan_graph(std::move(graph), planning, one_stream, Scope::LoopBody, plain));
    adopt_used_origins(*body, origins);
    std::vector<int> body_engines;
    for (const PlanReport::Task& task : report.tasks) body_engines.push_back(task.engine);
    bodies[body] = std::move(body_engines);
    for (auto& declined : report.declined_fusions) outer.report.declined_fusions.push_back(std::move(declined));
    return body;
  };
}

Plan plan_graph(Graph graph, const Planning& planning, const Target& target, Scope scope, Boundary& boundary) {
  BodyEngines bodies;
  const BodyPlanner plan_body = body_planner(planning, target, *graph.origins, bodies);
  PlacedGraph placed = form_layers(place(std::move(graph), planning, plan_body), planning);
  PartitionedGraph partitioned = optimise(partition(std::move(placed), planning), planning);
  TaskGraph tasks = make_tasks(partitioned, planning.engines, planning.rules, boundary);
  if (scope == Scope::Slice) {
    estimate_costs(tasks, planning);
    planning.report.policy = assign_streams(tasks.tasks, planning.engines, planning.options, target).name();
    if (overlap_host_loops(tasks, planning, target)) planning.report.policy = "loops side by side";
    run_stream_passes(tasks, target.extensions.stream_passes, planning);
    attach_streams(tasks.tasks);
    renumber_streams(tasks.tasks, stream_limit(target));
  }
  run_hooks(tasks, planning);
  const Ordering ordering = order_streams(tasks.tasks, planning.options.notifies, target);
  plan_memory(tasks, ordering.happens_before, planning.hints());
  return assemble(std::move(tasks), ordering.synchronisation, bodies, planning);
}

}  // namespace

PreparedSlice prepare_slice(const Region& region, std::span<const Value> inputs, const CompileOptions& options,
                            const Target& target, ConstantStore& constants) {
  PreparedSlice slice;
  const PassContext context{slice.symbols, constants, hal::cpu::run_once, target.threads};
  const HalfArithmetic halves = half_arithmetic(options, *target.profile);
  slice.traced = trace(region, inputs, context, halves);
  Graph& graph = slice.traced.graph;
  graph = push_selections_back(simplify(graph, context), context);
  if (halves == HalfArithmetic::AsDeclared) graph = protect_range(std::move(graph), context);
  if (const auto dtype = narrowed_type(options); dtype && !narrows_in_kernels(options, *target.profile)) {
    const NodeRules rules(options, *graph.origins);
    if (!target.profile->is_host()) {
      const auto may_narrow = [&](const std::vector<int>& origins) { return !rules.pinned_to_fp32(origins); };
      graph = skip_dynamic_quantization(std::move(graph), context, may_narrow);
    }
    graph = narrow_precision(graph, *dtype, rules, context);
  }
  slice.boundary = fit_to_boundary(slice.traced, target.boundary, !target.profile->is_host(), context);
  return slice;
}

std::vector<SupportQuestion> support_questions(PreparedSlice& slice, const Target& target, ConstantStore& constants) {
  if (target.profile->is_host() && target.extensions.engines.empty()) return {};
  const PassContext context{slice.symbols, constants, hal::cpu::run_once, target.threads};
  const Graph& graph = slice.traced.graph;
  const Graph expanded = has_composites(graph) ? expand_composites(graph, context) : Graph();
  const std::array graphs = {&graph, &expanded};
  return questions_about(graphs, Engines(target), slice.symbols.hints());
}

std::string answer_question(const SupportQuestion& question, const Target& target) {
  const Engines engines(target);
  return engines.answer(engines.find(question.engine), question.kernel);
}

CompiledSlice finish_slice(PreparedSlice slice, SupportAnswers answers, const CompileOptions& options,
                           const Target& target, ConstantStore& constants) {
  const PassContext context{slice.symbols, constants, hal::cpu::run_once, target.threads};
  const std::shared_ptr<std::vector<Origin>> origins = slice.traced.graph.origins;
  const Engines engines(target);
  const NodeRules rules(options, *origins);
  CompiledSlice compiled{.routing = std::move(slice.traced.routing), .boundary = std::move(slice.boundary)};
  const Planning planning{context, options, engines, rules, answers, compiled.report};
  // A host's own engines, passes and options for nodes expect a task for each layer.
  const bool may_loop = target.profile->is_host() && options.fuse && options.nodes.empty() &&
                        target.extensions.engines.empty() && target.extensions.stream_passes.empty();
  if (may_loop) slice.traced.graph = loop_over_images(std::move(slice.traced.graph), context);
  compiled.plan = plan_graph(std::move(slice.traced.graph), planning, target, Scope::Slice, compiled.boundary);
  compiled.plan.origins = *origins;
  compiled.signature = {std::move(slice.traced.inputs), slice.symbols.guards(), slice.symbols.names()};
  return compiled;
}

Plan expand_for_host(const Kernel& kernel) {
  const hal::Profile host = hal::host_profile(1);
  ConstantStore constants;
  PreparedSlice slice;
  Builder builder({slice.symbols, constants, hal::cpu::run_once}, std::make_shared<std::vector<Origin>>());
  std::vector<Var> inputs;
  for (const Type& type : kernel.inputs) inputs.push_back(builder.input(type));
  const bool expands_first = has_trait(kernel.op, Trait::FormedForDevice);
  slice.traced.graph = builder.finish(expands_first ? expand_composite(kernel.op, inputs, kernel.outputs[0])
                                                    : builder.add_verbatim(kernel.op, inputs, kernel.outputs));
  return finish_slice(std::move(slice), {}, {}, {&host}, constants).plan;
}

}  // namespace jumar
