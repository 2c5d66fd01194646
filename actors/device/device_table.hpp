#pragma once

#include <mutex>
#include <vector>

#include <jumar/options.hpp>
#include <jumar/reports.hpp>

#include "actors/core/payloads.hpp"
#include "hal/device/device.hpp"
#include "runtime/plan/target.hpp"

namespace jumar::actors {

/// One of a session's devices. It stays the same while resets replace the device in it. Thread-safe.
class DeviceSlot {
 public:
  DeviceSlot(hal::DeviceOptions options, hal::Executor& executor, const Extensions& extensions);

  const hal::DeviceOptions& options() const { return options_; }
  const Target& target() const { return target_; }
  std::shared_ptr<hal::Device> current() const;
  /// Replaces the device by a new one. It may block.
  void reopen(hal::Executor& executor);

  // Set before any other actor starts.
  Address actor;
  int kind = 0;  // the index of the first device with the same profile, whose plans it shares

 private:
  hal::DeviceOptions options_;
  mutable std::mutex mutex_;
  std::shared_ptr<hal::Device> device_;
  hal::Profile profile_;
  Target target_;
};

using DeviceTable = std::vector<std::shared_ptr<DeviceSlot>>;

/// Opens the devices that `options` name. `shared` gives what they have in common besides.
DeviceTable open_devices(const SessionOptions& options, hal::DeviceOptions shared, hal::Executor& executor);

}  // namespace jumar::actors
