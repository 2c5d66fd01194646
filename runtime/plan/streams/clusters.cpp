#include "runtime/plan/streams/clusters.hpp"

#include <algorithm>
#include <queue>

namespace jumar {
namespace {

/// A search for a path gives up after this many edges, and the clusters stay apart. That keeps the whole linear.
constexpr int kSearchEdges = 256;

class Clusters {
 public:
  explicit Clusters(size_t items) : sets_(items), successors_(items), visited_(items) {}

  int of(int item) { return static_cast<int>(sets_.find_set(item)); }
  size_t successor_count(int cluster) const { return successors_[cluster].size(); }
  void add_edge(int cluster, int item) { successors_[cluster].push_back(item); }

  void merge(int a, int b) {
    sets_.link(a, b);
    Ids& kept = successors_[of(a)];
    Ids& other = successors_[of(a) == a ? b : a];
    if (kept.size() < other.size()) kept.swap(other);
    kept.insert(kept.end(), other.begin(), other.end());
    other = Ids();
  }

  /// Whether a path through a third cluster may lead from `from` to `to`, so that merging the two would make a cycle.
  bool may_reach_indirectly(int from, int to) {
    ++search_;
    int budget = kSearchEdges;
    stack_ = {from};
    while (!stack_.empty()) {
      const int cluster = stack_.back();
      stack_.pop_back();
      Ids& edges = successors_[cluster];
      for (size_t i = edges.size(); i-- > 0;) {
        const int next = of(edges[i]);
        if (next == cluster) {
          // Merging has brought this edge inside the cluster, so it is dropped.
          edges[i] = edges.back();
          edges.pop_back();
          continue;
        }
        --budget;
        if ((next == to && cluster != from) || budget < 0) return true;
        if (next == to || visited_[next] == search_) continue;
        visited_[next] = search_;
        stack_.push_back(next);
      }
    }
    return false;
  }

 private:
  DisjointSets sets_;
  std::vector<Ids> successors_;  // items; merging leaves some inside the cluster
  std::vector<int> visited_;     // the last search that reached each cluster
  std::vector<int> stack_;
  int search_ = 0;
};

}  // namespace

std::vector<int> topological_order(const Predecessors& predecessors) {
  const Adjacency successors(predecessors.size(), [&](auto add) {
    for (int item = 0; item < predecessors.size(); ++item) {
      for (const int before : predecessors[item]) add(before, item);
    }
  });
  std::vector<size_t> waiting;
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int item = 0; item < predecessors.size(); ++item) {
    waiting.push_back(predecessors[item].size());
    if (waiting.back() == 0) ready.push(item);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int next : successors[order.back()]) {
      if (--waiting[next] == 0) ready.push(next);
    }
  }
  return order;
}

std::vector<int> acyclic_clusters(const Predecessors& predecessors, std::span<const int> keys) {
  Clusters clusters(keys.size());
  std::vector<int> adjacent;
  for (const int item : topological_order(predecessors)) {
    adjacent.clear();
    for (const int before : predecessors[item]) adjacent.push_back(clusters.of(before));
    sort_unique(adjacent);
    for (const int cluster : adjacent) clusters.add_edge(cluster, item);
    std::ranges::stable_sort(adjacent, {}, [&](int cluster) { return clusters.successor_count(cluster); });
    for (const int cluster : adjacent) {
      if (keys[cluster] != keys[item] || clusters.may_reach_indirectly(cluster, clusters.of(item))) continue;
      clusters.merge(cluster, clusters.of(item));
    }
  }

  // Number the clusters densely, and then again in topological order.
  std::vector<int> cluster_of(keys.size(), -1);
  int count = 0;
  for (int item = 0; item < std::ssize(keys); ++item) {
    int& id = cluster_of[clusters.of(item)];
    if (id < 0) id = count++;
    cluster_of[item] = id;
  }
  const Predecessors between(count, [&](auto add) {
    for (int item = 0; item < std::ssize(keys); ++item) {
      for (const int before : predecessors[item]) {
        if (cluster_of[before] != cluster_of[item]) add(cluster_of[item], cluster_of[before]);
      }
    }
  });
  std::vector<int> position(between.size());
  int next = 0;
  for (const int cluster : topological_order(between)) position[cluster] = next++;
  for (int& cluster : cluster_of) cluster = position[cluster];
  return cluster_of;
}

}  // namespace jumar
