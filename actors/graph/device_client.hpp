#pragma once

#include <algorithm>

#include "actors/core/actor.hpp"
#include "actors/device/device_table.hpp"

namespace jumar::actors {

using LeasePtr = std::shared_ptr<const StreamLease>;

/// What one graph knows and holds of one device. It keeps idle leases until the device recalls them, so that a request
/// usually needs no message to the device.
class DeviceClient {
 public:
  DeviceClient(const Actor& graph, std::shared_ptr<DeviceSlot> slot) : slot(std::move(slot)), graph_(graph) {}

  /// The smallest idle lease with enough streams, or null.
  LeasePtr take_lease(size_t streams) {
    const auto fitting = std::ranges::lower_bound(idle_, streams, {}, size_of);
    if (fitting == idle_.end()) return nullptr;
    LeasePtr lease = std::move(*fitting);
    idle_.erase(fitting);
    return lease;
  }

  /// Takes a lease that is new, or that a launch is done with.
  void keep_lease(LeasePtr lease) {
    latest_lease_ = std::max(latest_lease_, lease->id);
    if (lease->id <= latest_recalled_lease_) {
      release(lease->id);
      return;
    }
    const auto place = std::ranges::lower_bound(idle_, size_of(lease), {}, size_of);
    idle_.insert(place, std::move(lease));
  }

  /// Gives back the idle leases at once, and the others as their launches end.
  void release_all() {
    latest_recalled_lease_ = latest_lease_;
    for (const LeasePtr& lease : std::exchange(idle_, {})) release(lease->id);
  }

  void release(uint64_t lease) const { tell(Message::of<fb::Release>({.lease = lease})); }
  void tell(Message&& message) const { graph_.tell(slot->actor, std::move(message)); }

  std::shared_ptr<DeviceSlot> slot;
  int epoch = 0;
  bool available = true;
  int max_streams = 0;  // set once the device has run short of streams
  int steps = 0;        // this graph's load on the device

 private:
  static size_t size_of(const LeasePtr& lease) { return lease->streams.size(); }

  const Actor& graph_;
  std::vector<LeasePtr> idle_;  // smallest first
  uint64_t latest_lease_ = 0;
  uint64_t latest_recalled_lease_ = 0;
};

}  // namespace jumar::actors
