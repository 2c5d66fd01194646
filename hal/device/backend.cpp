#include "hal/device/backend.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <mutex>

#include "hal/device/native_stream.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<std::shared_ptr<const Backend>> backends = built_in_backends();
};

Registry& registry() {
  static Registry the_registry;
  return the_registry;
}

}  // namespace

std::unique_ptr<NativeStream> Backend::wrap_stream(void* /*stream*/) const { return nullptr; }

void register_backend(std::shared_ptr<const Backend> backend) {
  const std::lock_guard lock(registry().mutex);
  if (std::ranges::count(registry().backends, backend->name(), &Backend::name) > 0) {
    fail(ErrorCode::InvalidArgument, "there is a back end named '{}' already", backend->name());
  }
  registry().backends.push_back(std::move(backend));
}

std::vector<std::shared_ptr<const Backend>> backends() {
  const std::lock_guard lock(registry().mutex);
  return registry().backends;
}

const Backend& backend_of(std::string_view device) {
  std::vector<std::string_view> names;
  for (const auto& backend : backends()) {
    if (backend->name() == device.substr(0, device.find(':'))) return *backend;
    names.push_back(backend->name());
  }
  fail(ErrorCode::NotFound, "no device '{}': a name starts with one of {}; `jumar devices` lists them", device,
       fmt::join(names, ", "));
}

std::shared_ptr<Device> open_device(const DeviceOptions& options, Executor& executor) {
  return backend_of(options.name).open(options, executor);
}

std::vector<DeviceListing> list_devices() {
  std::vector<DeviceListing> devices;
  for (const auto& backend : backends()) std::ranges::move(backend->list(), std::back_inserter(devices));
  return devices;
}

std::vector<std::string> expand_device_names(std::span<const std::string> names) {
  std::vector<std::string> expanded;
  for (const std::string& name : names) {
    const Backend& backend = backend_of(name);
    // The devices of a simulator are alternatives, so it has no "all".
    if (name != fmt::format("{}:all", backend.name()) || backend.runs_on_executor()) {
      expanded.push_back(name);
      continue;
    }
    const size_t before = expanded.size();
    for (const DeviceListing& device : backend.list()) {
      if (device.unavailable.empty()) expanded.push_back(device.name);
    }
    // If there is no device, opening the first one will say what is missing.
    if (expanded.size() == before) expanded.emplace_back(backend.name());
  }
  return expanded;
}

Profile load_profile(std::string_view name, int threads) {
  if (name == "host") return host_profile(threads);
  std::vector<std::string> names = {"host"};
  for (const auto& backend : backends()) {
    if (std::optional<Profile> profile = backend->find_profile(name, threads)) return std::move(*profile);
    std::ranges::move(backend->chips(), std::back_inserter(names));
  }
  fail(ErrorCode::NotFound, "no device profile '{}': give one of {}, or a .json file that exists", name,
       fmt::join(names, ", "));
}

std::unique_ptr<NativeStream> wrap_native_stream(void* stream) {
  for (const auto& backend : backends()) {
    if (std::unique_ptr<NativeStream> wrapped = backend->wrap_stream(stream)) return wrapped;
  }
  fail(ErrorCode::Unsupported, "no back end has streams that a host can make");
}

}  // namespace jumar::hal
