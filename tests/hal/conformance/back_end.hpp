#pragma once

#include <catch2/catch_message.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cstdlib>

#include "tests/support/hand_plan.hpp"

namespace jumar::testing {

/// The device that JUMAR_TEST_DEVICE names, or else the simulator in each of its forms.
inline std::vector<hal::DeviceOptions> devices_under_test() {
  if (const char* name = std::getenv("JUMAR_TEST_DEVICE")) return {{.name = name}, {.name = name, .strict = true}};
  return {{.name = "sim"}, {.name = "sim:910b2"}, {.name = "sim:310p3", .strict = true}};
}

/// Making one repeats the test for each device.
struct BackEnd {
  hal::DeviceOptions options = GENERATE(from_range(devices_under_test()));
  std::unique_ptr<hal::Executor> executor = hal::make_thread_pool(2);
  std::shared_ptr<hal::Device> device = hal::open_device(options, *executor);
  Side side = device->profile().is_host() ? Side::Host : Side::Device;
  Catch::ScopedMessage label{Catch::MessageBuilder("INFO", CATCH_INTERNAL_LINEINFO, Catch::ResultWas::Info)
                             << options.name << (options.strict ? ", strict" : "")};
};

}  // namespace jumar::testing
