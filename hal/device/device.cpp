#include "hal/device/device.hpp"

#include <fmt/format.h>

#include "hal/ascend/runtime/ascend_device.hpp"
#include "hal/device/kernel_cache.hpp"
#include "hal/device/memory.hpp"
#include "hal/sim/sim_device.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {

Device::Device(Profile profile, DeviceOptions options, Executor& executor, std::shared_ptr<DeviceMemory> memory)
    : profile_(std::move(profile)),
      options_(std::move(options)),
      executor_(executor),
      memory_(std::move(memory)),
      kernels_(std::make_unique<KernelCache>()) {}

Device::~Device() = default;

Buffer Device::allocate(size_t bytes, Side side) { return memory_->buffer(bytes, side); }

MemoryUse Device::memory_use() const { return memory_->use(); }

void Device::trim() {
  kernels_->trim();
  memory_->trim();
}

std::shared_ptr<Event> Device::borrow_event() {
  {
    const std::lock_guard lock(events_mutex_);
    if (!idle_events_.empty()) {
      std::shared_ptr<Event> event = std::move(idle_events_.back());
      idle_events_.pop_back();
      return event;
    }
  }
  return create_event();
}

void Device::give_back(std::shared_ptr<Event> event) {
  if (!memory_->pooled()) return;
  const std::lock_guard lock(events_mutex_);
  idle_events_.push_back(std::move(event));
}

std::shared_ptr<Device> open_device(const DeviceOptions& options, Executor& executor) {
  const std::string& name = options.name;
  if (name == "sim" || name.starts_with("sim:")) {
    return open_simulator(load_profile(name == "sim" ? "host" : name.substr(4), executor.workers().size()), options,
                          executor);
  }
  if (name == "ascend" || name.starts_with("ascend:")) return ascend::open_ascend(options, executor);
  fail(ErrorCode::NotFound, "no device '{}': give sim, sim:PROFILE or ascend[:N]; `jumar devices` lists them", name);
}

std::vector<DeviceListing> list_devices() {
  std::vector<DeviceListing> devices;
  for (const std::string& name : profile_names()) {
    const Profile profile = load_profile(name, available_cores());
    if (profile.is_host()) {
      devices.push_back({"sim", fmt::format("this machine's CPU, {} threads", profile.threads)});
    } else {
      devices.push_back({"sim:" + name, fmt::format("a simulated {}, computed on the CPU", profile.soc)});
    }
  }
  for (DeviceListing& card : ascend::list_ascend_devices()) devices.push_back(std::move(card));
  return devices;
}

}  // namespace jumar::hal
