#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hal/device/device.hpp"

namespace jumar::hal {

class NativeStream;

/// One family of devices. It lists and opens them, and describes each chip by a Profile: the engines by role, and a
/// DeviceModel that says what the chip refuses, what a kernel costs and how much of a fused pattern it takes.
/// It is immutable, so any thread may call it. docs/extending.md says how to add one.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Its devices are called NAME, or NAME: followed by anything that open() understands.
  virtual std::string_view name() const = 0;
  /// Its devices on this machine. If there are none, one entry says why.
  virtual std::vector<DeviceListing> list() const = 0;
  /// Opens the device that `options.name` names. It may block. Throws Unavailable with what is missing.
  virtual std::shared_ptr<Device> open(const DeviceOptions& options, Executor& executor) const = 0;

  /// Whether its devices do all their work as jobs of the executor, so that a seed replays a run.
  virtual bool runs_on_executor() const { return false; }

  /// The chips that it has a profile for. The simulator offers each as "sim:CHIP".
  virtual std::vector<std::string> chips() const { return {}; }
  /// The profile of one of chips(), or of a file that describes a chip. It is empty for any other name.
  virtual std::optional<Profile> find_profile(std::string_view /*chip*/, int /*threads*/) const { return std::nullopt; }

  /// Adapts a stream that the host application made with the device's own runtime. It is null if there is no such
  /// thing. See wrap_native_stream().
  virtual std::unique_ptr<NativeStream> wrap_stream(void* stream) const;
};

/// The back ends that are part of Jumar. hal/backends/built_in.cpp lists them.
std::vector<std::shared_ptr<const Backend>> built_in_backends();
/// Adds a back end for the rest of the process. Throws InvalidArgument if its name is taken.
void register_backend(std::shared_ptr<const Backend> backend);
/// The built-in back ends, then the registered ones.
std::vector<std::shared_ptr<const Backend>> backends();
/// The back end of a device such as "ascend:1". Throws NotFound.
const Backend& backend_of(std::string_view device);

/// `names`, with each "NAME:all" replaced by that back end's available devices.
std::vector<std::string> expand_device_names(std::span<const std::string> names);

}  // namespace jumar::hal
