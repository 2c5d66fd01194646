#include <jumar/self_test.hpp>

#include "hal/device/backend.hpp"
#include "runtime/compile.hpp"

namespace jumar {
namespace {

std::string name_of(hal::CallVerdict::Outcome outcome) {
  using enum hal::CallVerdict::Outcome;
  switch (outcome) {
    case Agrees: return "agrees";
    case Refused: return "refused";
    case Fails: return "fails";
    default: return "disagrees";
  }
}

}  // namespace

std::vector<DeviceSelfTest> self_test(const SessionOptions& options) {
  const std::unique_ptr<hal::Executor> executor = hal::make_thread_pool(1);
  std::vector<DeviceSelfTest> tests;
  for (const std::string& name : hal::expand_device_names(options.devices)) {
    const std::shared_ptr<hal::Device> device =
        hal::open_device({.name = name, .expand = expand_for_host, .cache_dir = options.cache_dir}, *executor);
    DeviceSelfTest& test = tests.emplace_back(DeviceSelfTest{name, device->profile().soc});
    for (const hal::CallVerdict& verdict : device->self_test()) {
      test.checks.push_back({verdict.call, name_of(verdict.outcome), verdict.detail});
    }
  }
  return tests;
}

}  // namespace jumar
