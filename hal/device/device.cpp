#include "hal/device/device.hpp"

#include "hal/device/kernel_cache.hpp"
#include "hal/device/memory.hpp"

namespace jumar::hal {

Device::Device(Profile profile, DeviceOptions options, Executor& executor, std::shared_ptr<DeviceMemory> memory)
    : profile_(std::move(profile)),
      options_(std::move(options)),
      executor_(executor),
      memory_(std::move(memory)),
      kernels_(std::make_unique<KernelCache>()) {}

Device::~Device() = default;

std::string Device::refusal(std::string_view engine, const Kernel& kernel) {
  return hal::refusal(profile_, engine, kernel);
}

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

}  // namespace jumar::hal
