#include "actors/graph/device_recovery.hpp"

namespace jumar::actors {
namespace {

/// For one request, after device faults.
constexpr int kMaxRetries = 2;

}  // namespace

// Running a step again is safe, because a step never writes to its inputs, and variables change only when their
// request has succeeded.
void DeviceRecovery::step_failed(Step& step, const Error& error, int epoch) {
  GraphRequest& request = *step.request;
  const int index = step.device;
  DeviceClient& device = graph_.devices[index];
  bool may_retry = false;
  if (error.code() == ErrorCode::Unavailable) {
    device.available = false;
    may_retry = !request.device && std::ranges::any_of(graph_.devices, &DeviceClient::available);
  } else if (error.code() == ErrorCode::DeviceFault) {
    device.tell(Message::of<fb::DeviceFault>({.epoch = epoch, .outcome = outcome_of(error)}));
    enter_epoch(index, epoch + 1);
    may_retry = request.retries < kMaxRetries;
    ++request.retries;
  }
  // The other ranks have ended, so a collective that ran again would meet their next request.
  if (may_retry && !graph_.definition->has_collectives()) {
    ++graph_.counters.retried;
    steps_.transition(step, StepState::Unrouted);
  } else {
    requests_.abort(request, error);
  }
}

void DeviceRecovery::enter_epoch(int index, int epoch) {
  DeviceClient& device = graph_.devices.at(index);
  if (epoch <= device.epoch) return;
  device.epoch = epoch;
  device.max_streams = 0;
  device.release_all();
  for (const std::unique_ptr<Slice>& slice : graph_.slices.slices()) {
    for (const std::shared_ptr<Variant>& variant : slice->variants) variant->on_device[index] = {.epoch = epoch};
  }
  for (const StepState state : {StepState::Granted, StepState::Binding, StepState::MovingInputs, StepState::Leasing,
                                StepState::Queued, StepState::Loading}) {
    for (Step* step : steps_.select(state, [&](const Step& waiting) { return waiting.device == index; })) {
      steps_.transition(*step, StepState::Unrouted);
    }
  }
}

}  // namespace jumar::actors
