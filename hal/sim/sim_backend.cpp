#include "hal/sim/sim_backend.hpp"

#include <fmt/format.h>

#include "hal/cpu/simd/instruction_sets.hpp"
#include "hal/sim/sim_device.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {
namespace {

std::string describe_host() {
  return fmt::format("this machine's CPU, {} threads, {}", available_cores(), cpu::instruction_set().description);
}

class CpuBackend final : public Backend {
 public:
  std::string_view name() const override { return "cpu"; }
  bool runs_on_executor() const override { return true; }
  std::vector<DeviceListing> list() const override { return {{"cpu", describe_host()}}; }

  std::shared_ptr<Device> open(const DeviceOptions& options, Executor& executor) const override {
    if (options.name != name()) fail(ErrorCode::NotFound, "no device '{}': the host is called cpu", options.name);
    return open_simulator(host_profile(executor.workers().size()), options, executor);
  }
};

class SimBackend final : public Backend {
 public:
  std::string_view name() const override { return "sim"; }
  bool runs_on_executor() const override { return true; }

  std::vector<DeviceListing> list() const override {
    std::vector<DeviceListing> devices = {{"sim", describe_host()}};
    for (const auto& backend : backends()) {
      for (const std::string& chip : backend->chips()) {
        const std::string soc = load_profile(chip, 1).soc;
        devices.push_back({"sim:" + chip, fmt::format("a simulated {}, computed on the CPU", soc)});
      }
    }
    return devices;
  }

  std::shared_ptr<Device> open(const DeviceOptions& options, Executor& executor) const override {
    const std::string chip = options.name == name() ? "host" : options.name.substr(name().size() + 1);
    return open_simulator(load_profile(chip, executor.workers().size()), options, executor);
  }
};

}  // namespace

std::shared_ptr<const Backend> make_cpu_backend() { return std::make_shared<CpuBackend>(); }
std::shared_ptr<const Backend> make_sim_backend() { return std::make_shared<SimBackend>(); }

}  // namespace jumar::hal
