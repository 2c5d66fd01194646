#include <algorithm>
#include <tuple>

#include "runtime/plan/streams/clusters.hpp"
#include "runtime/plan/streams/constraints.hpp"
#include "runtime/plan/streams/policies.hpp"

// The policies that go by engine and ignore durations.

namespace jumar {
namespace {

struct Cluster {
  int engine = 0;
  bool attach = false;
  bool force_attach = false;
  bool reserved = false;
  Ids predecessors;
  int successors_on_own_engine = 0;
  int origin = 0;  // the first cluster in its chain of inheritance
  int slot = 0;    // among its engine's streams, if it is its own origin
};

std::vector<Cluster> clusters_of(std::span<const Task> tasks, std::span<const int> cluster_of, const Engines& engines) {
  std::vector<Cluster> clusters(tasks.empty() ? 0 : std::ranges::max(cluster_of) + 1);
  for (size_t id = 0; id < tasks.size(); ++id) {
    const Task& task = tasks[id];
    Cluster& cluster = clusters[cluster_of[id]];
    cluster.engine = engines.leader(task.engine);
    cluster.attach = engines[task.engine].attach;
    cluster.force_attach = task.options->force_attach;
    cluster.reserved = has_reserved_stream(task, engines);
    for (const int before : task.after) {
      if (cluster_of[before] != cluster_of[id]) cluster.predecessors.push_back(cluster_of[before]);
    }
  }
  for (Cluster& cluster : clusters) {
    sort_unique(cluster.predecessors);
    for (const int before : cluster.predecessors) {
      if (clusters[before].engine == cluster.engine) ++clusters[before].successors_on_own_engine;
    }
  }
  return clusters;
}

/// The anchors are the tasks of a main stream. A task is held if it depends on the last anchor before it, and the first
/// anchor after it depends on the task. It can then overlap with neither.
template <class IsAnchor>
std::vector<bool> held_between_anchors(std::span<const Task> tasks, IsAnchor is_anchor) {
  const int count = static_cast<int>(tasks.size());
  std::vector<bool> follows(count);
  for (int task = 0, anchor = -1; task < count; ++task) {
    const auto from_anchor = [&](int before) { return before >= anchor && follows[before]; };
    if (is_anchor(tasks[task])) anchor = task;
    follows[task] = anchor < 0 || anchor == task || std::ranges::any_of(tasks[task].after, from_anchor);
  }
  std::vector<bool> held(count);
  std::vector<int> leads_to(count, count);
  for (int task = count - 1, anchor = count; task >= 0; --task) {
    if (is_anchor(tasks[task])) {
      anchor = task;
      leads_to[task] = task;
    }
    held[task] = follows[task] && leads_to[task] == anchor;
    if (leads_to[task] != anchor) continue;
    for (const int before : tasks[task].after) leads_to[before] = anchor;
  }
  return held;
}

}  // namespace

std::vector<int> cluster_tasks(std::span<const Task> tasks, const Engines& engines) {
  std::map<std::tuple<int, std::string_view, bool>, int> known;
  std::vector<int> keys;
  for (const Task& task : tasks) {
    const auto key =
        known.try_emplace({engines.leader(task.engine), label_of(task), task.options->force_attach}, known.size());
    keys.push_back(key.first->second);
  }
  const Predecessors predecessors(tasks.size(), [&](auto add) {
    for (int task = 0; task < std::ssize(tasks); ++task) {
      for (const int before : tasks[task].after) add(task, before);
    }
  });
  return acyclic_clusters(predecessors, keys);
}

Streams per_engine_streams(std::span<const Task> tasks, std::span<const int> cluster_of, const Engines& engines,
                           const std::map<std::string, int>& limits) {
  std::vector<Cluster> clusters = clusters_of(tasks, cluster_of, engines);
  std::vector<int> slots_taken(engines.size());
  std::map<std::pair<std::string_view, int>, int> stream_of_slot;
  for (int id = 0; id < std::ssize(clusters); ++id) {
    Cluster& cluster = clusters[id];
    cluster.origin = id;
    const Cluster* parent = nullptr;
    for (const int before : cluster.predecessors) {
      const Cluster& other = clusters[before];
      const bool has_sibling = other.successors_on_own_engine > (other.engine == cluster.engine ? 1 : 0);
      const bool suits =
          cluster.attach || cluster.engine == other.engine || cluster.engine == clusters[other.origin].engine;
      const bool eligible = !other.reserved && (cluster.force_attach || (suits && !has_sibling));
      if (eligible && (!parent || engines[other.engine].rank < engines[parent->engine].rank)) parent = &other;
    }
    const Engine& engine = engines[cluster.engine];
    if (parent) {
      cluster.origin = parent->origin;
    } else if (!cluster.reserved) {
      const auto limit = limits.find(engine.composite.empty() ? engine.name : engine.composite);
      cluster.slot = slots_taken[cluster.engine]++ % (limit == limits.end() ? engine.streams : limit->second);
    }
    if (!parent) stream_of_slot[{engine.name, cluster.slot}] = 0;
  }
  int next = 0;
  for (auto& [slot, stream] : stream_of_slot) stream = next++;

  Streams streams;
  for (const int cluster : cluster_of) {
    const Cluster& origin = clusters[clusters[cluster].origin];
    streams.push_back(stream_of_slot.at({engines[origin.engine].name, origin.slot}));
  }
  return streams;
}

Streams cube_vector_streams(std::span<const Task> tasks, const Engines& engines) {
  const int matrix = engines.with_role(hal::EngineRole::Matrix);
  const int vector = engines.with_role(hal::EngineRole::Vector);
  const std::vector<bool> held = held_between_anchors(tasks, [&](const Task& task) { return task.engine == matrix; });
  Streams streams;
  for (size_t task = 0; task < tasks.size(); ++task) {
    const bool can_overlap = tasks[task].engine == vector && !held[task];
    streams.push_back(can_overlap ? 1 : 0);
  }
  return streams;
}

Streams dynamic_streams(std::span<const Task> tasks, const Engines& engines, bool cpu_overlap) {
  constexpr int kUndecided = -1;
  const auto owns_stream = [&](const Task& task) { return !engines[task.engine].attach && !engines[task.engine].skip; };
  const std::vector<bool> held = held_between_anchors(tasks, owns_stream);
  Streams streams(tasks.size(), kUndecided);
  const auto may_inherit = [&](int from) {
    return streams[from] != kUndecided && !has_reserved_stream(tasks[from], engines);
  };
  for (size_t id = 0; id < tasks.size(); ++id) {
    const Task& task = tasks[id];
    if (owns_stream(task) || (cpu_overlap && !engines[task.engine].skip && !held[id])) {
      streams[id] = engines.leader(task.engine);
    } else if (const auto from = std::ranges::find_if(task.after, may_inherit); from != task.after.end()) {
      streams[id] = streams[*from];
    }
  }
  for (int id = static_cast<int>(tasks.size()) - 1; id >= 0; --id) {
    if (streams[id] == kUndecided) streams[id] = 0;
    for (const int before : tasks[id].after) {
      if (streams[before] == kUndecided && may_inherit(id)) streams[before] = streams[id];
    }
  }
  return streams;
}

}  // namespace jumar
