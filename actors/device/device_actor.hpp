#pragma once

#include "actors/core/actor.hpp"
#include "actors/device/device_table.hpp"

namespace jumar::actors {

/// Loads plans, lends streams, and resets the device after a fault. messages/schema/device.fbs has its messages.
std::unique_ptr<Actor> make_device_actor(int index, std::shared_ptr<DeviceSlot> slot);

}  // namespace jumar::actors
