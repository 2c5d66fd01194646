#include "runtime/passes/fuse/groups.hpp"

#include <algorithm>

#include "runtime/plan/memory/alias.hpp"
#include "runtime/plan/streams/clusters.hpp"

namespace jumar::fusion {
namespace {

constexpr int kSearchLimit = 512;  // the edges that one search may follow, which keeps the whole pass linear

/// The value whose first bytes, or all of whose bytes, are `part`.
ValueId whole_that_starts_with(const Graph& graph, const std::vector<ValueId>& owners, ValueId part) {
  const Node* slice = graph.producer(owners[part]);
  const bool is_start = slice != nullptr && alias_offset(graph, *slice, false) == Size(0);
  return owners[is_start ? slice->inputs[0] : part];
}

}  // namespace

GroupGraph::GroupGraph(const Graph& graph, const Policy& policy)
    : graph_(graph),
      policy_(policy),
      owners_(owners_of(graph)),
      groups_(graph.nodes.size()),
      writer_(graph.values.size(), -1),
      readers_(graph.values.size()),
      reshapes_(graph.values.size()) {
  ValueId last_collective = -1;
  for (int index = 0; index < size(); ++index) {
    const Node& node = graph.nodes[index];
    Group& group = groups_[index];
    if (only_renames(graph, node)) {
      reshapes_[owners_[node.inputs[0]]].push_back(index);
      group.alive = false;
      continue;
    }
    group = {.node = index,
             .position = index,
             .nests = policy.nests_of(node, owners_),
             .writes = node.outputs,
             .origins = node.origins,
             .members = {index}};
    for (const ValueId input : node.inputs) group.reads.push_back(owners_[input]);
    if (node.as<Collective>()) {  // other devices expect collectives in the model's order
      if (last_collective >= 0) group.reads.push_back(last_collective);
      last_collective = node.outputs[0];
    }
    sort_unique(group.reads);
    link(index);
  }
  for (const ValueId output : graph.outputs) {
    readers_[owners_[output]].insert(kGraphOutput);
    const Node* node = graph.producer(owners_[output]);
    // A Concat from an input to an output is left unfused. If both are one variable, it can then append in place.
    if (!node || !concat_offsets(graph, *node, false)) continue;
    const GraphValue& first = graph.values[whole_that_starts_with(graph, owners_, node->inputs[0])];
    if (first.producer < 0 && !first.constant) groups_[writer_[owners_[output]]].nests.clear();
  }
}

void GroupGraph::link(int group) {
  for (const ValueId value : groups_[group].reads) readers_[value].insert(group);
  for (const ValueId value : groups_[group].writes) writer_[value] = group;
}

void GroupGraph::unlink(int group) {
  for (const ValueId value : groups_[group].reads) readers_[value].erase(group);
  for (const ValueId value : groups_[group].writes) writer_[value] = -1;
}

void GroupGraph::retire(int group) {
  unlink(group);
  groups_[group] = {.alive = false};
}

void GroupGraph::replace(int index, int source, Nests nests) {
  unlink(index);
  Group& group = groups_[index];
  group.node = -1;
  group.nests = std::move(nests);
  const Group& other = groups_[source];
  if (policy_.keeps_nodes()) {
    // The nodes also read what the nests have no use for, such as the part of a Concat that a slice drops.
    group.reads.insert(group.reads.end(), other.reads.begin(), other.reads.end());
    std::erase_if(group.reads, [&](ValueId value) { return std::ranges::count(other.writes, value) > 0; });
    group.members.insert(group.members.end(), other.members.begin(), other.members.end());
    sort_unique(group.members);
  } else {
    group.reads.clear();
  }
  group.writes.clear();
  for (const LoopNest& nest : group.nests) {
    for (const Instruction& instruction : nest.instructions) {
      if (instruction.access.operand < 0) continue;
      (instruction.as<Instruction::Load>() ? group.reads : group.writes).push_back(instruction.access.operand);
    }
  }
  group.origins.insert(group.origins.end(), other.origins.begin(), other.origins.end());
  sort_unique(group.origins);
  sort_unique(group.reads);
  sort_unique(group.writes);
}

std::optional<std::vector<int>> GroupGraph::consumers(int group, size_t limit) const {
  std::vector<int> result;
  for (const ValueId value : groups_[group].writes) {
    if (readers_[value].size() > limit) return std::nullopt;
    result.insert(result.end(), readers_[value].begin(), readers_[value].end());
  }
  sort_unique(result);
  return result.size() > limit ? std::nullopt : std::optional(std::move(result));
}

std::optional<std::vector<int>> GroupGraph::between(int start, int end) const {
  const auto [low, high] = std::minmax(groups_[start].position, groups_[end].position);
  const bool forward = low == groups_[start].position;
  std::vector<int> found{start};
  int budget = kSearchLimit;
  // Returns false if the search must give up.
  auto visit = [&](int from, int next) {
    if (next >= 0 && groups_[next].position > low && groups_[next].position < high &&
        std::ranges::count(found, next) == 0) {
      found.push_back(next);
    }
    return --budget > 0 && (next != end || from == start);
  };
  for (size_t i = 0; i < found.size(); ++i) {
    const int from = found[i];
    for (const ValueId value : forward ? groups_[from].writes : groups_[from].reads) {
      const bool clear = forward ? std::ranges::all_of(readers_[value], [&](int next) { return visit(from, next); })
                                 : visit(from, writer_[value]);
      if (!clear) return std::nullopt;
    }
  }
  found.erase(found.begin());
  std::ranges::sort(found, {}, [&](int group) { return groups_[group].position; });
  return found;
}

bool GroupGraph::can_merge(int first, int second) const {
  const std::optional<std::vector<int>> later = between(first, second);
  return later && (later->empty() || between(second, first));
}

void GroupGraph::merge(int first, int second, Nests nests) {
  // This is Pearce and Kelly's reordering. The groups that lead to the pair come first, then the pair, then the groups
  // that follow from it. Together they take the same positions as before.
  if (const std::vector<int> later = *between(first, second); !later.empty()) {
    std::vector<int> order = *between(second, first);
    order.push_back(first);
    order.push_back(second);
    order.insert(order.end(), later.begin(), later.end());
    std::vector<int> places;
    for (const int group : order) places.push_back(groups_[group].position);
    std::ranges::sort(places);
    for (size_t i = 0; i < order.size(); ++i) groups_[order[i]].position = places[i];
  }
  replace(second, first, std::move(nests));
  retire(first);
  link(second);
}

void GroupGraph::absorb(int producer, int consumer, Nests nests) {
  replace(consumer, producer, std::move(nests));
  link(consumer);
  if (std::ranges::all_of(groups_[producer].writes, [&](ValueId value) { return readers_[value].empty(); }))
    retire(producer);
}

Graph GroupGraph::to_graph() const {
  Graph result{.values = graph_.values, .inputs = graph_.inputs, .outputs = graph_.outputs, .origins = graph_.origins};
  auto add_reshapes = [&](ValueId value) {
    for (const int node : reshapes_[value]) result.nodes.push_back(graph_.nodes[node]);
  };
  for (ValueId value = 0; value < graph_.values.size(); ++value) {
    if (graph_.values[value].producer < 0) add_reshapes(value);
  }
  std::vector<const Group*> ordered(groups_.size());
  for (const Group& group : groups_) {
    if (group.alive) ordered[group.position] = &group;
  }
  for (const Group* group : ordered) {
    if (!group) continue;
    result.nodes.push_back(group->fusible() ? policy_.node_for(*group, owners_) : graph_.nodes[group->node]);
    for (const ValueId value : group->writes) add_reshapes(value);
  }
  return prune(std::move(result));
}

}  // namespace jumar::fusion
