#pragma once

#include "actors/graph/device_client.hpp"
#include "actors/graph/operands.hpp"
#include "actors/graph/snapshot.hpp"

namespace jumar::actors {

/// Takes each request through the slices that it reaches. A step finds a variant whose guards hold (or waits for a
/// compilation), waits for that to be loaded, takes a credit, gets a binding and streams, and is launched. Its results
/// then start the steps of the regions that follow.
///
/// Handlers only move steps between lists. settle() then advances all that can move, so nothing recurses.
class GraphActor final : public Actor {
 public:
  /// With a `node`, requests go there in place of `devices`.
  GraphActor(uint64_t number, std::shared_ptr<const GraphDefinition> definition, Address session,
             const DeviceTable& devices, Address node);

  /// What follows a slow job, given its error.
  using Sequel = std::function<void(const std::optional<Error>&)>;

 private:
  // graph_actor.cpp: requests and steps.
  void receive(const Message& message) override;
  void settle();
  void accept(RequestPtr request);
  Step& add_step(RequestState& request, const Region& region, bool is_root);
  Step& add_step_after(const Step& step, const Continuation& continuation);
  void move(Step& step, Steps& list);
  void restart(Step& step);
  void retire(Step& step);
  void abort(RequestState& request, const Error& error);
  void end_if_idle(RequestState& request);
  void count(const RequestState& request);
  GraphSnapshot snapshot() const;
  void trim();
  void drain(const Message& message);
  void stop();

  // graph_copies.cpp: copies that no plan makes.
  /// The request does not end before `then` is called.
  void offload(RequestState& request, std::function<void(hal::Traffic&)> work, Sequel then);
  void resume(const Message& message);
  void count(const hal::Traffic& traffic);
  void move_inputs(Step& step, std::vector<Move> moves);
  /// Puts the outputs in the caller's buffers. False if that goes on in a slow job.
  bool fill_buffers(RequestState& request);

  // graph_errands.cpp: requests that run on the cluster.
  void send_out(RequestState& request);
  void came_back(Errand& errand);

  // graph_plans.cpp: from a step's inputs to a loaded plan.
  void route(Step& step);
  void choose_device(Step& step);
  void reach_goal(Step& step);
  void compile(Step& step);
  void compiled(const Message& message);
  Variant::Residence& residence(const Step& step);
  void ask_load(Step& step);
  void loaded(const Message& message);
  void bound(Step& step, const std::optional<Error>& error, std::shared_ptr<const hal::Binding> binding);
  void log(LogLevel level, const std::string& text) const;

  // graph_launches.cpp: from a credit to the results.
  void wake(Credits& credits);
  bool may_start(const Credits& credits) const;
  void return_credit(Step& step);
  void advance(Step& step);
  void leased(const Message& message);
  void launch(Step& step, std::shared_ptr<const Lane> lane);
  void stream_done(Flight& flight);
  void deliver(Step& step);
  void device_failed(Step& step, const Error& error, int epoch);
  bool is_current(int device, int epoch);

  // graph_batches.cpp: merging requests.
  Step& merge_front(Steps& waiting);
  void split(RequestState& carrier);

  uint64_t number_;
  std::shared_ptr<const GraphDefinition> definition_;
  Address session_;
  Address node_;
  std::vector<DeviceClient> devices_;
  SliceTable table_;
  int instances_ = 1;
  GraphCounters counters_;

  std::vector<RequestPtr> requests_;
  Steps unrouted_;
  Steps loading_;  // for their variant's weights
  Steps granted_;  // have a credit, and are next
  Steps asking_;   // have a credit, and wait for a binding, their inputs' copies or streams
  Steps running_;
  Steps merged_;  // run as part of another
  Steps spare_;
  uint64_t step_ids_ = 0;
  std::vector<Credits*> woken_;
  /// First slices wait while later ones lack credits, so that values between slices do not pile up.
  int later_waiting_ = 0;
  std::vector<Credits*> held_back_;
  std::unordered_map<uint64_t, Slice*> compiling_;  // by job

  uint64_t ended_ = 0;
  std::optional<uint64_t> admitted_;  // once draining
  bool cancel_all_ = false;
  std::vector<ReplyPtr> drain_replies_;
};

}  // namespace jumar::actors
