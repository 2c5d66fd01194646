#pragma once

#include "actors/core/actor.hpp"
#include "actors/device/device_table.hpp"

namespace jumar::actors {

/// Answers Place from the support answers that it remembers, and spreads new questions over the compile workers.
std::unique_ptr<Actor> make_placer(DeviceTable devices);

}  // namespace jumar::actors
