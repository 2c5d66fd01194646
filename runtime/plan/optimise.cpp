#include "runtime/plan/optimise.hpp"

#include "messages/fail.hpp"
#include "runtime/fuse/fuse.hpp"
#include "runtime/ir/composites.hpp"
#include "runtime/plan/clusters.hpp"
#include "runtime/plan/precision.hpp"
#include "runtime/tune/tune.hpp"

namespace jumar {
namespace {

Graph optimise_for_host(const Graph& graph, const PartitionInfo& info, const Planning& planning) {
  const bool bf16 = narrows_in_kernels(planning.options, planning.engines.profile()) && !info.options->fp32;
  Graph tuned = expand_composites(tune(graph, planning.context, {.bf16 = bf16}), planning.context);
  if (!planning.options.fuse) return tuned;
  Fusion fusion = fuse(tuned, planning.context);
  for (FusionReport::Declined& declined : fusion.report.declined) {
    planning.report.declined_fusions.push_back(
        {std::move(declined.producer), std::move(declined.consumer), std::move(declined.reason)});
  }
  return std::move(fusion.graph);
}

/// Returns whether the optimiser asked for the host's.
bool run_registered_optimiser(const Graph& graph, int id, PartitionInfo& info, const Planning& planning) {
  const Engine& engine = planning.engines[info.engine];
  Partition shown{
      .id = id, .engine = engine.name, .placeholders = info.placeholders, .ends = info.ends, .label = info.label};
  std::vector<int> origins;
  for (const Node& node : graph.nodes) {
    shown.operations.push_back(operation_of(kernel_of(graph, node), planning.hints()));
    origins.insert(origins.end(), node.origins.begin(), node.origins.end());
  }
  sort_unique(origins);
  shown.nodes = planning.rules.names(origins);
  call_extension("the optimiser of engine", engine.name, [&] {
    engine.optimise(shown);
    if (shown.fuse && planning.engines.side(info.engine) == Side::Device) {
      fail(ErrorCode::InvalidArgument, "only an engine on the host can ask for fusion");
    }
  });
  info.label = std::move(shown.label);
  return shown.fuse;
}

Graph optimise_partition(Graph graph, int id, PartitionInfo& info, const Planning& planning) {
  const Engines& engines = planning.engines;
  const bool for_host = engines[info.engine].optimise ? run_registered_optimiser(graph, id, info, planning)
                                                      : info.engine == engines.host();
  if (for_host) return optimise_for_host(graph, info, planning);
  if (engines.side(info.engine) == Side::Host) return expand_composites(graph, planning.context);
  return graph;
}

/// A partition as a graph of its own, and the values of the whole that its inputs and outputs stand for.
struct Piece {
  Graph graph;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

std::vector<Piece> cut_into_pieces(const PartitionedGraph& input) {
  const Graph& graph = input.graph;
  std::vector<bool> leaves(graph.values.size());
  std::vector<std::vector<int>> members(input.partitions.size());
  for (const ValueId output : graph.outputs) leaves[output] = true;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    members[input.partition_of[node]].push_back(node);
    for (const ValueId value : graph.nodes[node].inputs) {
      const int producer = graph.values[value].producer;
      if (producer >= 0 && input.partition_of[producer] != input.partition_of[node]) leaves[value] = true;
    }
  }

  std::vector<Piece> pieces;
  for (const std::vector<int>& nodes : members) {
    Piece piece{{.origins = graph.origins}};
    std::unordered_map<ValueId, ValueId> inside;
    const auto bring_in = [&](ValueId& value, int producer) {
      const auto [entry, is_new] = inside.try_emplace(value, piece.graph.values.size());
      const GraphValue& outer = graph.values[value];
      if (is_new) piece.graph.values.push_back({outer.type, producer, outer.constant});
      if (is_new && (producer < 0 ? !outer.constant : static_cast<bool>(leaves[value]))) {
        (producer < 0 ? piece.inputs : piece.outputs).push_back(value);
        (producer < 0 ? piece.graph.inputs : piece.graph.outputs).push_back(entry->second);
      }
      value = entry->second;
    };
    for (const int index : nodes) {
      Node node = graph.nodes[index];
      for (ValueId& value : node.inputs) bring_in(value, -1);
      for (ValueId& value : node.outputs) bring_in(value, static_cast<int>(piece.graph.nodes.size()));
      piece.graph.nodes.push_back(std::move(node));
    }
    pieces.push_back(std::move(piece));
  }
  return pieces;
}

/// Appends `piece` to `whole`. `current` maps each value of the graph that was cut to the one that now stands for it.
void append(Graph& whole, Piece piece, std::vector<ValueId>& current) {
  std::vector<ValueId> renamed(piece.graph.values.size(), -1);
  for (size_t i = 0; i < piece.inputs.size(); ++i) renamed[piece.graph.inputs[i]] = current[piece.inputs[i]];
  for (size_t value = 0; value < renamed.size(); ++value) {
    if (renamed[value] >= 0) continue;
    renamed[value] = static_cast<ValueId>(whole.values.size());
    GraphValue& added = whole.values.emplace_back(std::move(piece.graph.values[value]));
    if (added.producer >= 0) added.producer += static_cast<int>(whole.nodes.size());
  }
  for (Node& node : piece.graph.nodes) {
    for (ValueId& value : node.inputs) value = renamed[value];
    for (ValueId& value : node.outputs) value = renamed[value];
    whole.nodes.push_back(std::move(node));
  }
  for (size_t i = 0; i < piece.outputs.size(); ++i) current[piece.outputs[i]] = renamed[piece.graph.outputs[i]];
}

}  // namespace

PartitionedGraph optimise(PartitionedGraph input, const Planning& planning) {
  if (input.partitions.size() == 1) {
    input.graph = optimise_partition(std::move(input.graph), 0, input.partitions[0], planning);
    input.partition_of.assign(input.graph.nodes.size(), 0);
    return input;
  }
  const Graph& graph = input.graph;
  PartitionedGraph result{{.origins = graph.origins}};
  std::vector<ValueId> current(graph.values.size(), -1);
  for (size_t value = 0; value < graph.values.size(); ++value) {
    if (graph.values[value].producer >= 0) continue;
    current[value] = static_cast<ValueId>(result.graph.values.size());
    result.graph.values.push_back(graph.values[value]);
  }
  int id = 0;
  for (Piece& piece : cut_into_pieces(input)) {
    piece.graph = optimise_partition(std::move(piece.graph), id, input.partitions[id], planning);
    append(result.graph, std::move(piece), current);
    result.partition_of.resize(result.graph.nodes.size(), id++);
  }
  for (const ValueId value : graph.inputs) result.graph.inputs.push_back(current[value]);
  for (const ValueId value : graph.outputs) result.graph.outputs.push_back(current[value]);
  result.partitions = std::move(input.partitions);
  return result;
}

}  // namespace jumar
