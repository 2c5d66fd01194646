#pragma once

#include <algorithm>

#include "actors/device/device_table.hpp"
#include "actors/device/stream_actor.hpp"

namespace jumar::actors {

/// What one graph knows and holds of one device. It keeps idle leases until they are recalled, so that a request needs
/// no message to the device.
class DeviceClient {
 public:
  explicit DeviceClient(std::shared_ptr<DeviceSlot> slot) : slot(std::move(slot)) {}

  /// The smallest idle lane with enough streams, or null.
  std::shared_ptr<const Lane> take_lane(size_t streams) {
    const auto fits = std::ranges::lower_bound(idle_, streams, {}, width);
    if (fits == idle_.end()) return nullptr;
    std::shared_ptr<const Lane> lane = std::move(*fits);
    idle_.erase(fits);
    return lane;
  }

  /// For a lane that is new, or that a launch is done with.
  void put_lane(const Address& graph, std::shared_ptr<const Lane> lane) {
    latest_lease_ = std::max(latest_lease_, lane->lease);
    if (lane->lease <= recalled_lease_) return release(graph, *lane);
    const auto place = std::ranges::lower_bound(idle_, width(lane), {}, width);
    idle_.insert(place, std::move(lane));
  }

  /// Gives back the idle lanes now, and the others as they are put.
  void recall(const Address& graph) {
    recalled_lease_ = latest_lease_;
    for (const auto& lane : std::exchange(idle_, {})) release(graph, *lane);
  }

  void release(const Address& graph, const Lane& lane) const {
    send(graph, slot->actor, Message::of<fb::Release>(lane.lease));
  }

  std::shared_ptr<DeviceSlot> slot;
  int epoch = 0;
  bool available = true;
  int max_streams = 0;  // once its pool has run short
  int steps = 0;        // its load from this graph

 private:
  static size_t width(const std::shared_ptr<const Lane>& lane) { return lane->streams.size(); }

  std::vector<std::shared_ptr<const Lane>> idle_;  // by width
  uint64_t latest_lease_ = 0;
  uint64_t recalled_lease_ = 0;
};

}  // namespace jumar::actors
