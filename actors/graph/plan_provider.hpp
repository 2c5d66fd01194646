#pragma once

#include <stop_token>

#include "actors/graph/device_recovery.hpp"

namespace jumar::actors {

/// Takes a step from Unrouted to Queued. It chooses the step's device, finds a plan whose guards hold or has one
/// compiled, and has that plan loaded.
class PlanProvider {
 public:
  PlanProvider(GraphContext& graph, StepTable& steps, RequestTable& requests, DeviceRecovery& recovery)
      : graph_(graph), steps_(steps), requests_(requests), recovery_(recovery) {}

  void route(Step& step);
  /// Takes SliceCompiled.
  void compiled(Message& message);
  /// Takes a Loaded that brings a plan's weights.
  void loaded(Message& message);

  /// Ends a step that was only to be compiled or loaded. Where the graph is compiled whole, steps with guessed inputs
  /// take its place.
  void end_without_running(Step& step);
  /// Lets the compilations that have not begun be skipped.
  void abandon_compilations() { stopped_.request_stop(); }

 private:
  /// A CompileSlice that is not answered yet.
  struct Compilation {
    Slice* slice = nullptr;
    fb::CompileSliceFields fields;
    std::shared_ptr<const CompileJob> job;
  };

  void choose_device(Step& step);
  void compile(const Step& step);
  void count_guard_miss(const Step& step);
  std::optional<Error> check_plan(const Compilation& compilation, const CompiledSlice& plan) const;
  void add_variant(const Compilation& compilation, SlicePtr plan, bool for_guess);
  bool would_fail_alike(const Step& step, const Compilation& compilation) const;
  int kind_of(int device) const { return graph_.devices[device].slot->kind; }

  GraphContext& graph_;
  StepTable& steps_;
  RequestTable& requests_;
  DeviceRecovery& recovery_;
  std::unordered_map<uint64_t, Compilation> compilations_;  // by job
  std::stop_source stopped_;
};

}  // namespace jumar::actors
