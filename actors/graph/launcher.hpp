#pragma once

#include "actors/graph/plan_provider.hpp"

namespace jumar::actors {

/// Takes a step from Granted to its end. It gets the step a binding, inputs in the right place and streams, launches
/// it, and passes its results on to the steps that follow.
class Launcher {
 public:
  Launcher(GraphContext& graph, StepTable& steps, RequestTable& requests, DeviceRecovery& recovery, PlanProvider& plans)
      : graph_(graph), steps_(steps), requests_(requests), recovery_(recovery), plans_(plans) {}

  /// Asks for the next thing that a Granted step lacks, or launches it if it lacks nothing.
  void advance(Step& step);

  /// Takes a Loaded that brings a binding.
  void bound(Message& message);
  /// Takes the copies that the step with `ticket` waits for.
  void inputs_moved(uint64_t ticket, const std::optional<Error>& error, Values copies);
  void leased(Message& message);
  void stream_done(const fb::StreamDone& done);

 private:
  /// Starts the copies that the step still needs, if there are any: first of inputs, and then for outputs.
  bool start_copies(Step& step);
  void launch(Step& step, LeasePtr lease);
  void launch_refused(Step& step, const Error& error);
  void count_launch(Step& step);
  void finish(Step& step);
  void pass_results_on(Step& step);

  GraphContext& graph_;
  StepTable& steps_;
  RequestTable& requests_;
  DeviceRecovery& recovery_;
  PlanProvider& plans_;
};

}  // namespace jumar::actors
