#include "actors/device/device_table.hpp"

#include <algorithm>

#include "hal/device/backend.hpp"
#include "hal/device/fabric.hpp"
#include "runtime/compile.hpp"

namespace jumar::actors {

DeviceSlot::DeviceSlot(hal::DeviceOptions options, hal::Executor& executor, const Extensions& extensions)
    : options_(std::move(options)), device_(hal::open_device(options_, executor)), profile_(device_->profile()) {
  target_.profile = &profile_;
  target_.refusal = [this](std::string_view engine, const Kernel& kernel) {
    return current()->refusal(engine, kernel);
  };
  target_.extensions = extensions;
  target_.threads = executor.workers().size();
}

std::shared_ptr<hal::Device> DeviceSlot::current() const {
  const std::lock_guard lock(mutex_);
  return device_;
}

void DeviceSlot::reopen(hal::Executor& executor) {
  std::shared_ptr<hal::Device> device = hal::open_device(options_, executor);
  const std::lock_guard lock(mutex_);
  device_.swap(device);
}

DeviceTable open_devices(const SessionOptions& options, hal::DeviceOptions shared, hal::Executor& executor) {
  shared.memory_limit = options.device_memory;
  shared.strict = options.strict;
  shared.seed = options.seed;
  shared.expand = expand_for_host;
  shared.fabric = hal::make_fabric();
  shared.cache_dir = options.cache_dir;
  if (options.log) shared.warn = [log = options.log](std::string_view line) { log(LogLevel::Warning, line); };
  DeviceTable devices;
  for (const std::string& name :
       hal::expand_device_names(options.devices.empty() ? std::vector<std::string>{"sim"} : options.devices)) {
    shared.name = name;
    shared.rank = static_cast<int>(devices.size());
    const auto slot = devices.emplace_back(std::make_shared<DeviceSlot>(shared, executor, options.extensions));
    const auto alike = [&](const auto& other) {
      const hal::Profile& theirs = *other->target().profile;
      const hal::Profile& own = *slot->target().profile;
      return &hal::backend_of(other->options().name) == &hal::backend_of(name) && theirs.name == own.name &&
             theirs.soc == own.soc;
    };
    slot->kind = static_cast<int>(std::ranges::find_if(devices, alike) - devices.begin());
  }
  return devices;
}

}  // namespace jumar::actors
