#include "actors/graph/launcher.hpp"

#include "actors/core/stop_token.hpp"
#include "actors/graph/copies.hpp"
#include "actors/graph/operands.hpp"
#include "hal/device/launch.hpp"

namespace jumar::actors {
namespace {

constexpr size_t kMaxRefusedSizes = 256;

/// Assigning a default Tensor, unlike moving one in, keeps the room for each shape.
void forget_buffers(Step& step) {
  const Tensor none;
  for (Value& buffer : step.into) buffer.tensor = none;
}

void add_to_trail(const Step& step) {
  std::vector<Visited>& trail = step.request->results.trail;
  const Variant& variant = *step.variant;
  if (std::ranges::count(trail, variant.compiled, &Visited::slice) > 0) return;
  trail.push_back({variant.compiled, step.symbols, step.device, variant.gear});
}

}  // namespace

void Launcher::advance(Step& step) {
  DeviceClient& device = graph_.devices[step.device];
  const std::shared_ptr<hal::LoadedPlan>& plan = step.variant->load_state(step.device, device.epoch).plan;
  if (!plan) return steps_.transition(step, StepState::Unrouted);  // the device was reset while the step waited
  if (step.is_guessed) return plans_.end_without_running(step);

  if (!step.binding) step.binding = plan->binds_quickly() ? plan->bind(step.symbols) : plan->find(step.symbols);
  if (!step.binding) {
    const uint64_t ticket = steps_.await(step, StepState::Binding);
    device.tell(Message::of<fb::Load>({.epoch = device.epoch, .ticket = ticket, .bind = true, .symbols = step.symbols},
                                      {.loaded = plan}));
    return;
  }
  if (step.request->goal == fb::Goal::Load) return plans_.end_without_running(step);

  if (start_copies(step)) return;

  const int streams = std::max(1, step.variant->compiled->plan.streams);
  if (LeasePtr lease = device.take_lease(streams)) return launch(step, std::move(lease));
  const uint64_t ticket = steps_.await(step, StepState::Leasing);
  device.tell(Message::of<fb::Lease>(
      {.epoch = device.epoch, .ticket = ticket, .streams = streams, .priority = step.request->urgency.priority}));
}

bool Launcher::start_copies(Step& step) {
  std::vector<InputMove> moves = moves_for(step, *graph_.definition);
  std::vector<std::pair<int, Rewrite>> rewrites;
  if (moves.empty()) rewrites = rewrites_for(step, *graph_.definition);
  if (moves.empty() && rewrites.empty()) return false;

  for (const auto& [output, rewrite] : rewrites) graph_.counters.moved_bytes += rewrite.bytes_to_copy();
  const size_t inputs = step.inputs.size();
  const size_t slots = inputs + (rewrites.empty() ? 0 : step.variant->compiled->plan.outputs.size());
  auto copy = [moves = std::move(moves), rewrites = std::move(rewrites), inputs, slots,
               target = step.binding->resident().device](hal::Traffic& traffic) mutable {
    Values copies(slots);
    for (const InputMove& move : moves) copies[move.input] = move.carry_out(*target, traffic);
    // The originals are let go before the step goes on, so that their memory is free for the next request.
    for (const auto& [output, rewrite] : std::exchange(rewrites, {})) {
      copies[inputs + output] = rewrite.carry_out(*target, traffic);
    }
    return copies;
  };
  const uint64_t ticket = steps_.await(step, StepState::MovingInputs);
  start_copy(graph_, *step.request, ticket, CopyCost::Large, std::move(copy));  // allocating on a card may block
  return true;
}

void Launcher::bound(Message& message) {
  const fb::Loaded& result = message.body<fb::Loaded>();
  Step* step = steps_.find(StepState::Binding, result.ticket());
  if (step == nullptr) return;
  const std::optional<Error> error = error_in(result);
  if (!error) {
    step->binding = std::move(message.payload<fb::Loaded>().binding);
    return steps_.transition(*step, StepState::Granted);
  }
  Variant& variant = *step->variant;
  const bool compiled_for_these_sizes = step->symbols == variant.compiled->report.hints;
  if (error->code() != ErrorCode::Unsupported || compiled_for_these_sizes) {
    return recovery_.step_failed(*step, *error, result.epoch());
  }
  // The plan's engines were chosen at other sizes, so this counts as a guard miss.
  if (variant.refused.size() == kMaxRefusedSizes) variant.refused.erase(variant.refused.begin());
  variant.refused.push_back(step->symbols);
  steps_.transition(*step, StepState::Unrouted);
}

void Launcher::inputs_moved(uint64_t ticket, const std::optional<Error>& error, Values copies) {
  Step* step = steps_.find(StepState::MovingInputs, ticket);
  if (step == nullptr) return;
  if (error) return recovery_.step_failed(*step, *error, graph_.devices[step->device].epoch);
  step->rewritten.assign(copies.begin() + std::ssize(step->inputs), copies.end());
  for (size_t input = 0; input < step->inputs.size(); ++input) {
    if (is_absent(copies[input])) continue;
    graph_.counters.moved_bytes += copies[input].tensor.byte_size();
    if (step->is_first) step->request->results.moved_inputs.emplace_back(input, copies[input]);
    step->inputs[input] = std::move(copies[input]);
  }
  steps_.transition(*step, StepState::Granted);
}

void Launcher::leased(Message& message) {
  const fb::Leased& result = message.body<fb::Leased>();
  DeviceClient& device = graph_.devices.at(result.device());
  if (!recovery_.is_current(result.device(), result.epoch())) {
    if (result.lease() != 0) device.release(result.lease());
    return;
  }
  if (result.lease() != 0) {
    device.keep_lease(std::make_shared<const StreamLease>(result.lease(), std::move(message.payload<fb::Leased>())));
  }
  Step* step = steps_.find(StepState::Leasing, result.ticket());
  if (step == nullptr) return;

  const std::optional<Error> error = error_in(result);
  if (!error) {
    steps_.transition(*step, StepState::Granted);
  } else if (error->code() == ErrorCode::ResourceExhausted && result.available() > 0) {
    device.max_streams = result.available();  // so that the step gets a plan with fewer streams
    steps_.transition(*step, StepState::Unrouted);
  } else {
    recovery_.step_failed(*step, *error, result.epoch());
  }
}

void Launcher::launch(Step& step, LeasePtr lease) {
  DeviceClient& device = graph_.devices[step.device];
  if (!step.launch) step.launch = std::make_shared<hal::Launch>();
  try {
    find_buffers(step, *graph_.definition);
    step.launch->begin(step.binding, step.inputs, step.into);
  } catch (...) {
    forget_buffers(step);
    device.keep_lease(std::move(lease));
    return launch_refused(step, current_error());
  }
  if (StopToken* token = step.request->operands.stop_token.get()) token->attach(*step.launch);
  step.lease = std::move(lease);
  step.epoch = device.epoch;
  step.modelled_time.reset();
  const uint64_t number = steps_.await(step, StepState::Running);
  count_launch(step);

  const int streams = std::max(1, step.launch->streams());
  for (int stream = 0; stream < streams; ++stream) {
    step.running_streams.push_back(stream);
    LaunchOperands operands{step.launch, streams > 1 ? step.lease : nullptr};
    graph_.actor.tell(step.lease->streams[stream],
                      Message::of<fb::Launch>({.launch = number, .stream = stream}, std::move(operands)));
  }
}

void Launcher::launch_refused(Step& step, const Error& error) {
  Credits& credits = CreditScheduler::credits_of(step);
  if (error.code() == ErrorCode::ResourceExhausted && credits.taken() > 1) {
    // Another launch of this slice will free memory when it ends.
    steps_.transition(step, StepState::Queued);
    credits.short_of_memory = true;
  } else {
    recovery_.step_failed(step, error, graph_.devices[step.device].epoch);
  }
}

void Launcher::count_launch(Step& step) {
  GraphCounters& counters = graph_.counters;
  ++counters.launches;
  counters.bytes_to_device += step.binding->traffic().to_device;
  counters.bytes_to_host += step.binding->traffic().to_host;
  ++step.variant->hits;
  if (!step.variant->gear.empty()) ++counters.gear_hits;

  GraphRequest& request = *step.request;
  if (request.launches == 0) ++counters.in_flight;
  ++request.launches;
  counters.most_in_flight = std::max(counters.most_in_flight, counters.in_flight);
  const auto running = static_cast<int>(steps_.in_state(StepState::Running).size());
  counters.most_launches_at_once = std::max(counters.most_launches_at_once, running);
  if (request.keep_trail) add_to_trail(step);
}

void Launcher::stream_done(const fb::StreamDone& done) {
  Step* step = steps_.find(StepState::Running, done.launch());
  JUMAR_ASSERT(step != nullptr);
  const size_t reported = std::erase(step->running_streams, done.stream());
  JUMAR_ASSERT(reported == 1);
  if (step->running_streams.empty()) finish(*step);
}

void Launcher::finish(Step& step) {
  steps_.transition(step, StepState::Finished);
  GraphRequest& request = *step.request;
  --request.launches;
  if (request.launches == 0) --graph_.counters.in_flight;
  graph_.devices[step.device].keep_lease(std::move(step.lease));

  StopToken* token = request.operands.stop_token.get();
  if (token != nullptr) token->detach(*step.launch);
  const std::optional<Error> error = step.launch->error();
  if (!error && !request.error) pass_results_on(step);
  step.launch->end();
  forget_buffers(step);

  if (!error || request.error) {
    requests_.end_step(step);
  } else if (const std::optional<Error> stopped = token != nullptr ? token->error() : std::nullopt) {
    requests_.abort(request, *stopped);
  } else {
    recovery_.step_failed(step, *error, step.epoch);
  }
}

void Launcher::pass_results_on(Step& step) {
  const Routing& routing = step.variant->compiled->routing;
  const auto is_npu = [](const DeviceClient& device) { return !device.slot->target().profile->is_host(); };
  if (step.is_first && !routing.next.empty() && std::ranges::any_of(graph_.devices, is_npu)) {
    step.request->inputs_to_restart = step.inputs;
  }
  for (const Continuation& continuation : routing.next) {
    Step& next = steps_.add_after(step, continuation);
    for (const int slot : continuation.inputs) next.inputs.push_back(value_in(step, slot));
  }
  for (const Routing::Result& result : routing.results) {
    if (wrote_to_caller(step, result)) continue;
    step.request->results.outputs[step.outputs[result.output]] = std::move(value_in(step, result.slot));
  }
}

}  // namespace jumar::actors
