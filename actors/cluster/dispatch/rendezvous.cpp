#include "actors/cluster/dispatch/rendezvous.hpp"

#include "hal/cpu/kernel.hpp"
#include "messages/plan/archive.hpp"

namespace jumar::actors {
namespace {

Kernel kernel_for(const StageCollective& collective, std::span<const Value> operand) {
  Symbols symbols;
  ConstantStore constants;
  const Graph graph = trace(collective.alone, operand, {symbols, constants, hal::cpu::run_once}).graph;
  JUMAR_ASSERT(graph.nodes.size() == 1 && graph.nodes[0].as<Collective>());
  return jumar::bind(kernel_of(graph, graph.nodes[0]), symbols.hints());
}

}  // namespace

void Rendezvous::arrive(uint64_t attempt, int rank, const StageCollective& collective, Values values,
                        JobResult<fb::CollectiveEnded>& result) {
  Values operand;
  if (collective.operand >= 0) operand.push_back(values.at(collective.operand));
  Kernel kernel = kernel_for(collective, operand);
  const Tensor output(kernel.outputs[0].dtype, evaluate(kernel.outputs[0].shape));
  values.emplace_back(output);

  const std::lock_guard lock(mutex_);
  Waiting& waiting = waiting_[attempt];
  waiting = {std::move(kernel), std::move(values)};
  waiting.ticket = fabric_->arrive({.kernel = &waiting.kernel,
                                    .rank = rank,
                                    .input = operand.empty() ? nullptr : operand[0].tensor.data(),
                                    .output = output.data(),
                                    .who = "node '" + collective.alone.graph->nodes[0].op->name + "'",
                                    .wake = [this, attempt] { released_.push_back(attempt); }});
  for (const uint64_t released : std::exchange(released_, {})) {
    const auto entry = waiting_.extract(released);
    fabric_->ended(*entry.mapped().ticket);
    result.fields.released.push_back(released);
    result.payload.push_back(std::move(entry.mapped().values));
  }
}

}  // namespace jumar::actors
