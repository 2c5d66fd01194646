#pragma once

#include <set>

#include "actors/graph/request_table.hpp"

namespace jumar::actors {

/// Runs requests that are queued for the same plan as one. A batch is a request of the graph's own. It works on a copy
/// of its members' inputs, so that a member that is cancelled need not wait for it, and it hands each member its rows
/// of the outputs.
class Batcher {
 public:
  Batcher(GraphContext& graph, StepTable& steps, RequestTable& requests)
      : graph_(graph), steps_(steps), requests_(requests) {}

  /// Gives the regular credit that `first` was about to get to a batch of it and other queued steps. Returns false, and
  /// does nothing, if no other step can join it.
  bool try_to_merge(Step& first);
  void inputs_merged(GraphRequest& batch, Values inputs);

  /// Takes a batch that is idle.
  void finish(GraphRequest& batch);
  /// Takes all outputs of the first member, then all of the second, and so on.
  void outputs_split(GraphRequest& batch, Values outputs);

 private:
  std::vector<Step*> choose_members(Step& first);
  bool saves_much(const Step& step);
  bool may_pad(const Step& step);
  /// The member's step, or null if the member has been cancelled.
  Step* step_of(const GraphRequest::Member& member);

  GraphContext& graph_;
  StepTable& steps_;
  RequestTable& requests_;
  /// By the plan's id, and the power of two of the inputs' bytes.
  std::map<std::pair<uint64_t, int>, bool> saves_much_;
  std::set<uint64_t> padded_batches_;
};

}  // namespace jumar::actors
