#pragma once

#include "actors/graph/graph_context.hpp"

namespace jumar::actors {

/// Decides which queued step gets a credit next.
class CreditScheduler {
 public:
  struct Grant {
    Step* step = nullptr;  // null if no step can start
    Credit credit = Credit::None;
  };

  explicit CreditScheduler(const GraphContext& graph) : graph_(graph) {}

  static Credits& credits_of(const Step& step) { return step.slice->credits[step.device]; }

  void enqueue(Step& step);
  void dequeue(Step& step);
  void take(Step& step, Credit credit);
  /// Does nothing for a step without a credit.
  void give_back(Step& step);
  /// Makes next() look at these credits again.
  void reconsider(Credits& credits);

  /// The step that may start next, given those that are `running`. The caller then takes the credit.
  Grant next(std::list<Step>& running);

 private:
  bool has_regular_credit(const Credits& credits) const;
  Step* step_for_extra_credit(const Credits& credits, std::list<Step>& running) const;

  const GraphContext& graph_;
  std::vector<Credits*> to_consider_;
  /// First slices are held back while steps of later slices lack credits, so that values between slices do not pile up.
  std::vector<Credits*> held_back_;
  int later_steps_queued_ = 0;
};

}  // namespace jumar::actors
