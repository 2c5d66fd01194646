#pragma once

#include "hal/device/device.hpp"

namespace jumar::hal {

std::shared_ptr<Device> open_simulator(const Profile& profile, const DeviceOptions& options, Executor& executor);

}  // namespace jumar::hal
