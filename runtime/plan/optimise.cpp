#include "runtime/plan/optimise.hpp"

#include "messages/fail.hpp"
#include "runtime/fuse/fuse.hpp"
#include "runtime/ir/composites.hpp"
#include "runtime/plan/adjacency.hpp"
#include "runtime/plan/clusters.hpp"
#include "runtime/plan/operations.hpp"
#include "runtime/plan/precision.hpp"
#include "runtime/tune/tune.hpp"

namespace jumar {
namespace {

/// Tuning and fusing make many passes, which are far quicker over a graph that fits in cache. Few models are larger,
/// and those lose only the fusions across a cut.
constexpr size_t kMaxHostPieceNodes = 4096;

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
    if (shown.fuse && (engine.run || planning.engines.side(info.engine) == Side::Device)) {
      fail(ErrorCode::InvalidArgument, "only an engine that uses the host's kernels can ask for fusion");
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
  if (engines[info.engine].run) return call_engine_kernels(std::move(graph), engines[info.engine]);
  if (engines.side(info.engine) == Side::Host) return expand_composites(graph, planning.context);
  return graph;
}

/// Nodes of one partition as a graph of their own, and the values of the whole that its inputs and outputs stand for.
struct Piece {
  Graph graph;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

/// The nodes of each piece, in the partitions' order. A piece is a whole partition, or a stretch of a huge one.
std::vector<std::vector<int>> members_of_pieces(const PartitionedGraph& input, const Engines& engines) {
  const Adjacency nodes_of(input.partitions.size(), [&](auto add) {
    for (int node = 0; node < std::ssize(input.partition_of); ++node) add(input.partition_of[node], node);
  });
  std::vector<std::vector<int>> members;
  for (size_t id = 0; id < input.partitions.size(); ++id) {
    const std::span<const int> nodes = nodes_of[id];
    const size_t most = input.partitions[id].engine == engines.host() ? kMaxHostPieceNodes : nodes.size();
    for (size_t first = 0; first < nodes.size(); first += most) {
      members.emplace_back(nodes.begin() + first, nodes.begin() + std::min(first + most, nodes.size()));
    }
  }
  return members;
}

/// Takes pieces out of a graph, each once.
class Cutter {
 public:
  Cutter(Graph& graph, const std::vector<std::vector<int>>& members)
      : graph_(graph), leaves_(graph.values.size()), inside_(graph.values.size(), {-1, -1}) {
    std::vector<int> piece_of(graph.nodes.size());
    for (int piece = 0; piece < std::ssize(members); ++piece) {
      for (const int node : members[piece]) piece_of[node] = piece;
    }
    for (const ValueId output : graph.outputs) leaves_[output] = true;
    for (size_t node = 0; node < graph.nodes.size(); ++node) {
      for (const ValueId value : graph.nodes[node].inputs) {
        const int producer = graph.values[value].producer;
        if (producer >= 0 && piece_of[producer] != piece_of[node]) leaves_[value] = true;
      }
    }
  }

  Piece take(std::span<const int> nodes) {
    Piece piece{{.origins = graph_.origins}};
    const auto bring_in = [&](ValueId outer, int producer) {
      auto& [owner, inner] = inside_[outer];
      if (std::exchange(owner, nodes.front()) == nodes.front()) return inner;
      inner = static_cast<ValueId>(piece.graph.values.size());
      piece.graph.values.push_back({graph_.type(outer), producer, graph_.values[outer].constant});
      if (producer < 0 && !graph_.values[outer].constant) {
        piece.inputs.push_back(outer);
        piece.graph.inputs.push_back(inner);
      } else if (producer >= 0 && leaves_[outer]) {
        piece.outputs.push_back(outer);
        piece.graph.outputs.push_back(inner);
      }
      return inner;
    };
    for (const int index : nodes) {
      Node node = std::move(graph_.nodes[index]);
      for (ValueId& value : node.inputs) value = bring_in(value, -1);
      for (ValueId& value : node.outputs) value = bring_in(value, static_cast<int>(piece.graph.nodes.size()));
      piece.graph.nodes.push_back(std::move(node));
    }
    return piece;
  }

 private:
  Graph& graph_;
  std::vector<bool> leaves_;                     // whether something outside its producer's piece reads a value
  std::vector<std::pair<int, ValueId>> inside_;  // the first node of the last piece to use it, and its id there
};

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
  const std::vector<std::vector<int>> members = members_of_pieces(input, planning.engines);
  if (members.size() == 1) {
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
  result.graph.nodes.reserve(graph.nodes.size());
  result.graph.values.reserve(graph.values.size());
  Cutter cutter(input.graph, members);
  for (const std::vector<int>& nodes : members) {
    const int id = input.partition_of[nodes.front()];
    Piece piece = cutter.take(nodes);
    piece.graph = optimise_partition(std::move(piece.graph), id, input.partitions[id], planning);
    append(result.graph, std::move(piece), current);
    result.partition_of.resize(result.graph.nodes.size(), id);
  }
  for (const ValueId value : graph.inputs) result.graph.inputs.push_back(current[value]);
  for (const ValueId value : graph.outputs) result.graph.outputs.push_back(current[value]);
  result.partitions = std::move(input.partitions);
  return result;
}

}  // namespace jumar
