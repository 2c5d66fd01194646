#pragma once

#include "runtime/ir/builder.hpp"
#include "runtime/plan/place/engines.hpp"
#include "runtime/plan/place/node_rules.hpp"
#include "runtime/plan/report.hpp"

namespace jumar {

/// What the planner's passes over one graph share.
struct Planning {
  const PassContext& context;
  const CompileOptions& options;
  const Engines& engines;
  const NodeRules& rules;
  SupportAnswers& answers;
  PlanReport& report;

  std::span<const int64_t> hints() const { return context.symbols.hints(); }
};

struct PlacedGraph {
  Graph graph;
  std::vector<int> engine_of;  // for each node
};

/// Plans a loop's body for the engines on one side. It throws as place() does.
using BodyPlanner = std::function<std::shared_ptr<Plan>(Graph body, Side side)>;

bool has_composites(const Graph& graph);

/// Gives each node the cheapest engine that takes it, and each loop the plan of its body. It expands the composites
/// that an NPU refuses whole. Throws ErrorCode::Unsupported with every node that has no engine, and every engine's
/// reason.
PlacedGraph place(Graph graph, const Planning& planning, const BodyPlanner& plan_body);

}  // namespace jumar
