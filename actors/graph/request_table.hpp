#pragma once

#include <unordered_map>

#include "actors/graph/step_table.hpp"

namespace jumar::actors {

/// Owns a graph's requests, from their Run to their Done. Once it has grown, it allocates nothing.
class RequestTable {
 public:
  RequestTable(GraphContext& graph, StepTable& steps) : graph_(graph), steps_(steps) {}

  GraphRequest& add(uint64_t id);
  /// Null for a request that has ended.
  GraphRequest* find(uint64_t id);
  size_t size() const { return requests_.size(); }
  /// How many have been answered, which leaves out batches.
  uint64_t answered() const { return answered_; }

  /// Gives the request an error, unless it has one, and stops its work. It becomes idle once its launches and copies
  /// have let go of its buffers.
  void abort(GraphRequest& request, const Error& error);
  void abort_all(const Error& error);
  /// Removes a step that has done its part.
  void end_step(Step& step);

  /// Call it whenever some work of a request has ended.
  void note_if_idle(GraphRequest& request);
  /// A request that has become idle, or null.
  GraphRequest* take_idle();

  /// Counts an idle request, sends its Done, and removes it.
  void answer(GraphRequest& request);
  void remove(GraphRequest& request);

 private:
  using Requests = std::unordered_map<uint64_t, GraphRequest>;

  void count(const GraphRequest& request);

  GraphContext& graph_;
  StepTable& steps_;
  Requests requests_;
  std::vector<Requests::node_type> unused_;
  std::vector<GraphRequest*> idle_;  // in order, from `next_idle_`
  size_t next_idle_ = 0;
  uint64_t answered_ = 0;
};

}  // namespace jumar::actors
