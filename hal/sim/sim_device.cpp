#include "hal/sim/sim_device.hpp"

#include <cstring>

#include "hal/device/faults.hpp"
#include "hal/device/quota.hpp"
#include "hal/sim/sim_stream.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {
namespace {

std::shared_ptr<DeviceMemory> make_memory(const Profile& profile, const SimState& state) {
  const DeviceOptions& options = state.options;
  // A block from a pool would hide both poison and injected faults.
  const bool pooled = !options.strict && !options.faults;
  const size_t own_limit = profile.limits.memory > 0 ? profile.limits.memory : available_memory();
  const Heap device{state.device_memory, options.memory_limit > 0 ? options.memory_limit : own_limit};
  if (profile.is_host()) return std::make_shared<DeviceMemory>(device, std::nullopt, pooled);
  return std::make_shared<DeviceMemory>(Heap{std::make_shared<SimAllocator>(options), available_memory()}, device,
                                        pooled);
}

class SimDevice final : public Device {
 public:
  SimDevice(const Profile& profile, std::shared_ptr<SimState> state)
      : Device(profile, state->options, state->executor, make_memory(profile, *state)), state_(std::move(state)) {}

  std::shared_ptr<Stream> create_stream() override {
    strike(Fault::Kind::NoStreams, "streams");
    return streams_.admit(std::make_shared<SimStream>(state_, next_stream_++));
  }

  std::shared_ptr<Event> create_event() override {
    strike(Fault::Kind::NoEvents, "events");
    return events_.admit(std::make_shared<SimEvent>());
  }

  std::shared_ptr<const PreparedKernel> prepare(const Kernel& kernel, Side side) override {
    if (side == Side::Device && !profile().is_host()) {
      const DeviceModel& model = *profile().model;
      const std::string reason = model.refusal(model.role_for(kernel), kernel);
      if (!reason.empty()) fail(ErrorCode::Unsupported, "{}", reason);
    }
    if (std::holds_alternative<Collective>(kernel.op)) return std::make_shared<CollectiveKernel>(kernel);
    return std::make_shared<HostKernel>(kernel, *this);
  }

  bool keeps_memory_apart() const override { return options().strict; }
  void transfer(void* to, Side /*to_side*/, const void* from, Side /*from_side*/, size_t bytes) override {
    std::memmove(to, from, bytes);
  }

 private:
  void strike(Fault::Kind fault, std::string_view what) const {
    if (options().faults && options().faults->strikes(fault)) {
      fail(ErrorCode::ResourceExhausted, "the device has no {} left (an injected fault)", what);
    }
  }

  std::shared_ptr<SimState> state_;
  Quota streams_{profile().limits.streams, "streams"};
  Quota events_{profile().limits.events, "events"};
  std::atomic<size_t> next_stream_ = 0;
};

}  // namespace

std::shared_ptr<Device> open_simulator(const Profile& profile, const DeviceOptions& options, Executor& executor) {
  auto state = std::make_shared<SimState>(options, executor, std::make_shared<SimAllocator>(options));
  if (!options.fabric) state->options.fabric = make_fabric();
  return std::make_shared<SimDevice>(profile, std::move(state));
}

}  // namespace jumar::hal
