#pragma once

#include "hal/device/device.hpp"

namespace jumar::hal::ascend {

std::shared_ptr<Device> open_card(const DeviceOptions& options, Executor& executor);
/// The cards, or one entry that says why there are none.
std::vector<DeviceListing> list_cards();

}  // namespace jumar::hal::ascend
