#pragma once

#include <jumar/session.hpp>

#include "actors/cluster/node_actor.hpp"
#include "actors/core/stage.hpp"
#include "actors/device/device_table.hpp"

namespace jumar::actors {

/// A session, as its host reaches it.
class SessionPort {
 public:
  /// `faults` go to every simulated device.
  explicit SessionPort(SessionOptions options, Surroundings surroundings = {}, std::shared_ptr<hal::Faults> faults = {},
                       std::optional<Serving> serving = {});

  const SessionOptions& options() const { return options_; }
  Stage& stage() const { return *stage_; }
  /// Throws once the session has ended.
  DeviceTable devices() const;
  std::any ask(Message&& message) const { return stage_->ask(session_, std::move(message)); }
  /// Waits until each node has been tried once.
  std::vector<DeviceStatus> remote_devices() const;
  /// Throws if the session has only other nodes' devices, and can reach none.
  void require_devices() const;
  /// Of a serving session: waits until its clients have left.
  void drain() const { stage_->ask(node_, Message::of<fb::Drain>(0, false)); }
  /// Only the first call does anything.
  void finalize();

 private:
  SessionOptions options_;
  std::shared_ptr<Stage> stage_;
  Address session_;
  Address node_;  // null where no graph is distributed or hosted
  mutable std::mutex mutex_;
  DeviceTable devices_;
};

}  // namespace jumar::actors
