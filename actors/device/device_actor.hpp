#pragma once

#include "actors/core/actor.hpp"
#include "actors/device/device_table.hpp"
#include "hal/device/binding.hpp"

namespace jumar::actors {

struct Variant;

/// The cargo of Load and Loaded. A plan stays loaded as long as a graph holds `loaded`.
struct PlanLoad {
  std::weak_ptr<Variant> variant;  // the graph's
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<hal::LoadedPlan> loaded;
  std::shared_ptr<const hal::Binding> binding;
  hal::Job then;  // runs in the slow job, once the weights are loaded
};

/// Loads plans, lends streams, and resets the device after a fault. It answers Inspect with a DeviceStatus.
std::unique_ptr<Actor> make_device_actor(int index, std::shared_ptr<DeviceSlot> slot);

}  // namespace jumar::actors
