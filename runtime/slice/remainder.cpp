#include "runtime/slice/remainder.hpp"

#include <algorithm>

#include "runtime/slice/reads.hpp"

namespace jumar {
namespace {

constexpr const char* kRemainder = "<remainder>";

}  // namespace

SharedGraph share(const Region& region) {
  return std::make_shared<const frontend::SourceFunction>(
      frontend::SourceFunction{.body = region.graph, .key = region.key, .last_reads = last_reads(*region.graph)});
}

frontend::SourceNode make_remainder(SharedGraph graph, size_t first, const ValueIds& ids) {
  Dims alive;
  for (const auto& [value, id] : ids) {
    if (graph->last_reads[value] >= static_cast<int>(first)) alive.push_back(value);
  }
  std::ranges::sort(alive);
  frontend::SourceNode node{.outputs = graph->body->outputs};
  for (const int64_t value : alive) node.inputs.push_back(ids.at(static_cast<int>(value)));
  node.op = std::make_shared<const frontend::SourceOperator>(
      frontend::SourceOperator{.op_type = kRemainder,
                               .attributes = {{"first", static_cast<int64_t>(first)}, {"alive", std::move(alive)}},
                               .function = std::move(graph)});
  return node;
}

bool is_remainder(const frontend::SourceOperator& op) { return op.function && !op.function->last_reads.empty(); }

std::pair<size_t, ValueIds> resumption_of(const frontend::SourceNode& remainder) {
  const Attributes& attributes = remainder.op->attributes;
  ValueIds ids;
  auto id = remainder.inputs.begin();
  for (const int64_t value : std::get<Dims>(attributes.at("alive"))) ids.emplace(value, *id++);
  return {std::get<int64_t>(attributes.at("first")), std::move(ids)};
}

std::vector<SharedGraph> graphs_shared_by(const Region& region) {
  std::vector<SharedGraph> graphs;
  for (const frontend::SourceNode& node : region.graph->nodes) {
    if (is_remainder(*node.op)) graphs.push_back(node.op->function);
  }
  return graphs;
}

}  // namespace jumar
