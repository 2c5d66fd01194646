#pragma once

#include <array>

#include "actors/graph/credit_scheduler.hpp"

namespace jumar::actors {

/// Owns a graph's steps, and makes every change of their state. Once it has grown, it allocates nothing.
class StepTable {
 public:
  explicit StepTable(GraphContext& graph) : graph_(graph), credits_(graph) {}

  /// A request's first step, which takes `inputs` and leaves an empty vector in their place.
  Step& add_first(GraphRequest& request, Values& inputs);
  /// The step for a region that follows `step`. It has no inputs yet.
  Step& add_after(const Step& step, const Continuation& continuation);

  /// The only function that changes a step's state. It keeps the queues, the credits and the devices' loads in step.
  /// Going to Unrouted forgets all that was decided for the step, so answers that are on their way will not find it.
  /// Going to Unused removes the step from its request.
  void transition(Step& step, StepState next);
  /// Goes to a state that waits for an answer, and returns the ticket that the answer must carry.
  uint64_t await(Step& step, StepState next);

  /// The steps in a state, in the order in which they entered it.
  std::list<Step>& in_state(StepState state) { return by_state_[static_cast<size_t>(state)]; }
  /// Those of them for which `wanted` holds. The list stays valid while they change state.
  template <class Predicate>
  std::vector<Step*> select(StepState state, const Predicate& wanted) {
    std::vector<Step*> selected;
    for (Step& step : in_state(state)) {
      if (wanted(step)) selected.push_back(&step);
    }
    return selected;
  }
  /// The step in `state` that waits for `ticket`, or null.
  Step* find(StepState state, uint64_t ticket);

  CreditScheduler& credits() { return credits_; }
  /// Frees the steps that are kept for reuse.
  void trim() { in_state(StepState::Unused).clear(); }

 private:
  Step& add(GraphRequest& request, const Region& region, bool is_first);
  void forget_decisions(Step& step);
  void leave_request(Step& step);

  GraphContext& graph_;
  CreditScheduler credits_;
  std::array<std::list<Step>, kStepStates> by_state_;
};

}  // namespace jumar::actors
