#include "actors/graph/graph_actor.hpp"

namespace jumar::actors {
namespace {

/// Of one request, after device faults.
constexpr int kMaxRetries = 2;

int streams_of(const Step& step) { return std::max(1, step.variant->compiled->plan.streams); }

/// Assigning from a default keeps the room for each shape.
void forget_buffers(Step& step) {
  const Tensor none;
  for (Value& buffer : step.into) buffer.tensor = none;
}

void note_visit(const Step& step) {
  std::vector<Visited>& trail = step.request->trail;
  const Variant& variant = *step.variant;
  if (std::ranges::count(trail, variant.compiled, &Visited::slice) > 0) return;
  trail.push_back({variant.compiled, step.symbols, step.device, variant.gear});
}

}  // namespace

void GraphActor::wake(Credits& credits) {
  if (!std::exchange(credits.queued, true)) woken_.push_back(&credits);
}

bool GraphActor::may_start(const Credits& credits) const {
  return !credits.waiting.empty() && !credits.short_of_memory &&
         credits.taken < int64_t{instances_} * definition_->options().max_in_flight;
}

void GraphActor::return_credit(Step& step) {
  if (!std::exchange(step.has_credit, false)) return;
  Credits& credits = step.slice->credits[step.device];
  --credits.taken;
  credits.short_of_memory = false;
  wake(credits);
}

void GraphActor::advance(Step& step) {
  const std::shared_ptr<hal::LoadedPlan>& plan = residence(step).plan;
  if (!plan) return restart(step);  // the device was reset while it waited
  if (step.guessed) return reach_goal(step);
  if (!step.binding) step.binding = plan->binds_quickly() ? plan->bind(step.symbols) : plan->find(step.symbols);
  if (!step.binding) {
    ask_load(step);
    return move(step, asking_);
  }
  if (step.request->goal == fb::Goal::Load) return reach_goal(step);
  if (std::vector<Move> moves = moves_for(step, *definition_); !moves.empty())
    return move_inputs(step, std::move(moves));
  DeviceClient& device = devices_[step.device];
  if (auto lane = device.take_lane(streams_of(step))) return launch(step, std::move(lane));
  tell(device.slot->actor, Message::of<fb::Lease>(step.device, device.epoch, step.id, streams_of(step)));
  move(step, asking_);
}

void GraphActor::leased(const Message& message) {
  const auto& result = message.body<fb::Leased>();
  DeviceClient& device = devices_[result.device()];
  const bool current = is_current(result.device(), result.epoch());
  if (result.lease() != 0) {
    const auto lane = message.cargo<const Lane>();
    current ? device.put_lane(self(), lane) : device.release(self(), *lane);
  }
  const auto step = std::ranges::find(asking_, result.step(), &Step::id);
  if (!current || step == asking_.end()) return;
  const std::optional<Error> error = error_of(result.failure());
  if (!error) return move(*step, granted_);
  if (error->code() != ErrorCode::ResourceExhausted || result.available() == 0) {
    return device_failed(*step, *error, result.epoch());
  }
  device.max_streams = result.available();
  restart(*step);
}

void GraphActor::launch(Step& step, std::shared_ptr<const Lane> lane) {
  DeviceClient& device = devices_[step.device];
  if (!step.flight) step.flight = std::make_shared<Flight>();
  Flight& flight = *step.flight;
  try {
    find_buffers(step, *definition_);
    flight.launch.begin(step.binding, step.inputs, step.into);
  } catch (...) {
    forget_buffers(step);
    device.put_lane(self(), std::move(lane));
    const Error error = current_error();
    Credits& credits = step.slice->credits[step.device];
    if (error.code() != ErrorCode::ResourceExhausted || credits.taken == 1) {
      return device_failed(step, error, device.epoch);
    }
    // Another launch of this slice will free as much.
    return_credit(step);
    move(step, credits.waiting);
    credits.waiting.splice(credits.waiting.begin(), credits.waiting, step.position);
    credits.short_of_memory = true;
    return;
  }

  RequestState& request = *step.request;
  move(step, running_);
  ++counters_.launches;
  count(step.binding->traffic());
  ++step.variant->hits;
  if (!step.variant->gear.empty()) ++counters_.gear_hits;
  if (request.launches++ == 0) counters_.most_in_flight = std::max(counters_.most_in_flight, ++counters_.in_flight);
  counters_.most_launches_at_once = std::max(counters_.most_launches_at_once, static_cast<int>(running_.size()));
  if (request.keep_trail) note_visit(step);

  const int streams = std::max(1, flight.launch.streams());
  step.streams_running = streams;
  step.epoch = device.epoch;
  flight.id = step.id;
  flight.step = &step;
  flight.graph = self();
  flight.lane = std::move(lane);
  flight.cursors.resize(streams);
  for (Flight::Cursor& cursor : flight.cursors) {
    cursor.launched = false;
    cursor.position = 0;
    cursor.heard.assign(step.binding->resident().records, false);
  }
  for (int stream = 0; stream < streams; ++stream) {
    tell(
        flight.lane->streams[stream],
        Message::of<fb::Launch>(flight.id, request.id, step.variant->id, flight.lane->lease, stream).with(step.flight));
  }
}

void GraphActor::stream_done(Flight& flight) {
  Step& step = *flight.step;
  if (--step.streams_running > 0) return;
  RequestState& request = *step.request;
  if (--request.launches == 0) --counters_.in_flight;
  devices_[step.device].put_lane(self(), std::move(flight.lane));
  move(step, unrouted_);
  const std::optional<Error> error = flight.launch.error();
  if (!error && !request.error) deliver(step);
  flight.launch.end();
  forget_buffers(step);
  if (error && !request.error) return device_failed(step, *error, step.epoch);
  retire(step);
  end_if_idle(request);
}

void GraphActor::deliver(Step& step) {
  const Routing& routing = step.variant->compiled->routing;
  for (const Continuation& continuation : routing.next) {
    Step& next = add_step_after(step, continuation);
    for (const int slot : continuation.inputs) next.inputs.push_back(value_in(step, slot));
  }
  for (const Routing::Result& result : routing.results) {
    if (wrote_to_caller(step, result)) continue;
    step.request->outputs[step.outputs[result.output]] = std::move(value_in(step, result.slot));
  }
}

/// Ends the step's request, unless the device is to blame and the step may run again. That is safe, because a step
/// never writes the bytes of its inputs, and variables change only when their request has succeeded.
void GraphActor::device_failed(Step& step, const Error& error, int epoch) {
  const int index = step.device;
  DeviceClient& device = devices_[index];
  RequestState& request = *step.request;
  bool again = false;
  if (error.code() == ErrorCode::Unavailable) {
    device.available = false;
    again = !request.device && std::ranges::any_of(devices_, &DeviceClient::available);
  } else if (error.code() == ErrorCode::DeviceFault) {
    tell(device.slot->actor, Message::of<fb::DeviceFault>(epoch, error));
    is_current(index, epoch + 1);
    again = request.retries++ < kMaxRetries;
  }
  // Its peers have ended, so a collective that ran again would meet their next request.
  if (!again || definition_->has_collectives()) return abort(request, error);
  ++counters_.retried;
  restart(step);
}

/// Whether a message from the device is of the epoch that this graph is in. A later one drops all from earlier ones.
bool GraphActor::is_current(int index, int epoch) {
  DeviceClient& device = devices_[index];
  if (epoch <= device.epoch) return epoch == device.epoch;
  device.epoch = epoch;
  device.max_streams = 0;
  device.recall(self());
  for (const auto& slice : table_.slices()) {
    for (const auto& variant : slice->variants) variant->residences[index] = {.epoch = epoch};
    Steps& waiting = slice->credits[index].waiting;
    while (!waiting.empty()) restart(waiting.front());
  }
  for (Steps* steps : {&granted_, &asking_, &loading_}) {
    for (auto next = steps->begin(); next != steps->end();) {
      if (Step& step = *next++; step.device == index) restart(step);
    }
  }
  return false;
}

}  // namespace jumar::actors
