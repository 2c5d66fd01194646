#include "runtime/plan/place/partition.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "messages/values/fail.hpp"
#include "runtime/plan/place/precision.hpp"
#include "runtime/plan/streams/clusters.hpp"

namespace jumar {
namespace {

constexpr int kNoKey = -1;

/// Nodes may share a partition if they have the same key, which stands for an engine and all options about streams.
struct Keys {
  std::vector<int> of_node;
  std::vector<PartitionInfo> partitions;  // what a partition with each key starts as
};

Keys keys_of(const PlacedGraph& placed, const Planning& planning) {
  using Text = std::string_view;
  const Graph& graph = placed.graph;
  std::map<std::tuple<int, int, Text, Text, Text, Text, bool, bool>, int> known;
  Keys keys{std::vector<int>(graph.nodes.size(), kNoKey)};
  const auto key_for = [&](int engine, std::span<const int> origins) {
    const NodeOptions& options = planning.rules.of(origins);
    // An end of a control edge fuses with no other node, so that the edge still has two ends and closes no cycle.
    const auto [entry, is_new] =
        known.try_emplace({engine, planning.rules.control_endpoint(origins), options.label, options.user_label,
                           options.parallel_group, options.attached_stream, options.force_attach,
                           options.fp32 && narrows_in_kernels(planning.options, planning.engines.profile())},
                          known.size());
    if (is_new) keys.partitions.push_back({engine, &options, options.label});
    return entry->second;
  };
  const auto key_of_producer = [&](ValueId value) {
    const int producer = graph.values[value].producer;
    if (producer < 0 || planning.rules.control_endpoint(graph.nodes[producer].origins) >= 0) return kNoKey;
    return keys.of_node[producer];
  };

  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const bool joins =
        placed.engine_of[index] == planning.engines.local() && planning.rules.control_endpoint(node.origins) < 0;
    keys.of_node[index] = joins ? key_of_producer(node.inputs[0]) : key_for(placed.engine_of[index], node.origins);
  }
  // A view that could not join its producer joins a reader, or else the host.
  for (int index = static_cast<int>(graph.nodes.size()) - 1; index >= 0; --index) {
    int& key = keys.of_node[index];
    if (key == kNoKey) key = key_for(planning.engines.host(), {});
    for (const ValueId input : graph.nodes[index].inputs) {
      const int producer = graph.values[input].producer;
      if (producer >= 0 && keys.of_node[producer] == kNoKey) keys.of_node[producer] = key;
    }
  }
  return keys;
}

std::vector<std::pair<int, int>> control_edges_of(const Graph& graph, const NodeRules& rules) {
  std::vector<std::span<const int>> origins;
  for (const Node& node : graph.nodes) origins.emplace_back(node.origins);
  std::vector<std::pair<int, int>> edges = rules.control_edges(origins);
  // Collectives keep the model's order, which is what their peers expect.
  int previous = -1;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (!graph.nodes[node].as<Collective>()) continue;
    if (previous >= 0) edges.emplace_back(previous, node);
    previous = node;
  }
  return edges;
}

void expect_no_cycle(const Graph& graph, const Predecessors& predecessors, const NodeRules& rules) {
  std::vector<bool> ordered(graph.nodes.size());
  for (const int node : topological_order(predecessors)) ordered[node] = true;
  const auto stuck = std::find(ordered.begin(), ordered.end(), false);
  if (stuck == ordered.end()) return;
  fail(ErrorCode::InvalidArgument, "the option 'after' makes a cycle, so {} can never run",
       rules.describe(graph.nodes[stuck - ordered.begin()].origins));
}

/// For each node, whether all that it reads comes from constants and single numbers by way of the vector engine, as the
/// scales of a dynamically quantised product do.
std::vector<bool> find_work_on_scalars(const PartitionedGraph& partitioned, int vector_engine) {
  const Graph& graph = partitioned.graph;
  std::vector<bool> found(graph.nodes.size());
  const auto is_from_scalars = [&](ValueId id) {
    const GraphValue& value = graph.values[id];
    const bool is_scalar = !value.type.boxed() && value.type.elements() == 1;
    return value.constant || is_scalar || (value.producer >= 0 && found[value.producer]);
  };
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    const bool is_vector_work = partitioned.partitions[partitioned.partition_of[node]].engine == vector_engine;
    found[node] = is_vector_work && std::ranges::all_of(graph.nodes[node].inputs, is_from_scalars);
  }
  return found;
}

/// Clustering puts a node with its producers. Work on scalars cannot fuse with those, which are reductions, and would
/// be a task of its own between two events. So it moves to its readers, if they are all in one partition. That
/// partition comes later, so the move closes no cycle.
void move_scalar_work_to_readers(PartitionedGraph& result, std::span<const int> keys, int vector_engine) {
  const Graph& graph = result.graph;
  const std::vector<bool> movable = find_work_on_scalars(result, vector_engine);
  const std::vector<std::vector<int>> consumers = consumers_of(graph);
  for (int node = static_cast<int>(graph.nodes.size()) - 1; node >= 0; --node) {
    if (!movable[node] || graph.nodes[node].outputs.size() != 1) continue;
    const std::vector<int>& readers = consumers[graph.nodes[node].outputs[0]];
    const auto is_beside_first = [&](int reader) {
      return reader != kGraphOutput && keys[reader] == keys[node] &&
             result.partition_of[reader] == result.partition_of[readers[0]];
    };
    if (!readers.empty() && std::ranges::all_of(readers, is_beside_first)) {
      result.partition_of[node] = result.partition_of[readers[0]];
    }
  }
}

/// Gives each edge between two partitions an end in the first and a placeholder in the second.
void pair_boundaries(PartitionedGraph& result, std::span<const std::pair<int, int>> control_edges) {
  std::set<std::tuple<int, int, ValueId>> cut;
  const auto add = [&](int producer, int consumer, ValueId value) {
    const int from = result.partition_of[producer];
    const int to = result.partition_of[consumer];
    if (from == to || !cut.emplace(from, to, value).second) return;
    const int edge = static_cast<int>(cut.size()) - 1;
    result.partitions[from].ends.push_back({edge, to, value < 0});
    result.partitions[to].placeholders.push_back({edge, from, value < 0});
  };
  for (int node = 0; node < std::ssize(result.graph.nodes); ++node) {
    for (const ValueId input : result.graph.nodes[node].inputs) {
      if (result.graph.producer(input)) add(result.graph.values[input].producer, node, input);
    }
  }
  for (const auto& [first, second] : control_edges) add(first, second, -1);
}

}  // namespace

PartitionedGraph partition(PlacedGraph placed, const Planning& planning) {
  Keys keys = keys_of(placed, planning);
  PartitionedGraph result{std::move(placed.graph)};
  const Graph& graph = result.graph;
  if (keys.partitions.size() <= 1) {
    result.partition_of = std::move(keys.of_node);
    result.partitions = std::move(keys.partitions);
    return result;
  }

  const std::vector<std::pair<int, int>> control_edges = control_edges_of(graph, planning.rules);
  const Predecessors predecessors(graph.nodes.size(), [&](auto add) {
    for (int node = 0; node < std::ssize(graph.nodes); ++node) {
      for (const ValueId input : graph.nodes[node].inputs) {
        if (graph.producer(input)) add(node, graph.values[input].producer);
      }
    }
    for (const auto& [first, second] : control_edges) add(second, first);
  });
  if (!control_edges.empty()) expect_no_cycle(graph, predecessors, planning.rules);

  result.partition_of = acyclic_clusters(predecessors, keys.of_node);
  result.partitions.resize(std::ranges::max(result.partition_of) + 1);
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    result.partitions[result.partition_of[node]] = keys.partitions[keys.of_node[node]];
  }
  const auto is_shown = [&](const PartitionInfo& info) { return planning.engines[info.engine].optimise != nullptr; };
  if (std::ranges::any_of(keys.partitions, is_shown)) {
    pair_boundaries(result, control_edges);
  } else if (planning.engines.has_device() && planning.options.fuse && control_edges.empty()) {
    move_scalar_work_to_readers(result, keys.of_node, planning.engines.with_role(hal::EngineRole::Vector));
  }
  return result;
}

}  // namespace jumar
