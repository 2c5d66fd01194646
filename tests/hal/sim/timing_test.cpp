#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include "hal/device/timeline.hpp"

using namespace jumar;
using Catch::Matchers::WithinRel;
using Kind = Command::Kind;

TEST_CASE("the model is within 25% of the published square matmuls of a 910B2") {
  const hal::Profile profile = hal::load_profile("910b2", 1);
  const std::map<DType, std::vector<double>> published_tflops = {{DType::F16, {98.1, 251.0, 314.5, 305.5}},
                                                                 {DType::F32, {46.3, 76.9, 84.5, 80.4}}};
  for (const auto& [dtype, figures] : published_tflops) {
    int64_t n = 512;
    for (const double tflops : figures) {
      n *= 2;
      const Type square{dtype, {n, n}};
      const double us = hal::kernel_cost(profile, Side::Device, {MatMul{}, {square, square}, {square}}).us;
      const double published_us = 2e-6 * static_cast<double>(n * n * n) / tflops;
      if (dtype == DType::F16 && n == 1024) {
        // This time is that of PyTorch's launch on the host, so it only bounds the card's.
        CHECK(us < published_us);
      } else {
        CHECK_THAT(us / published_us, Catch::Matchers::WithinAbs(1, 0.25));
      }
    }
  }
}

TEST_CASE("streams overlap as far as their shares allow") {
  const hal::Profile profile = hal::load_profile("910b2", 1);
  auto total = [&](hal::Cost first, hal::Cost second) {
    const std::vector<hal::TimedCommand> commands = {{.stream = 0, .cost = &first}, {.stream = 1, .cost = &second}};
    return hal::model_timeline(profile, commands).total_us;
  };
  CHECK_THAT(total({.us = 10, .matrix = 1}, {.us = 10, .vector = 1}), WithinRel(10.0));
  CHECK_THAT(total({.us = 10, .matrix = 0.5}, {.us = 10, .matrix = 0.5}), WithinRel(10.0));
  CHECK_THAT(total({.us = 10, .matrix = 1}, {.us = 30, .matrix = 1}), WithinRel(40.0));
  CHECK_THAT(total({.us = 10, .matrix = 1, .memory = 0.75}, {.us = 10, .vector = 1, .memory = 0.75}), WithinRel(15.0));
}

TEST_CASE("events and eager launches cost time") {
  const hal::Profile profile = hal::load_profile("910b2", 1);
  const hal::Cost cost{.us = 1};
  const std::vector<hal::TimedCommand> commands = {
      {.cost = &cost}, {Kind::Record, 0, 0}, {Kind::Wait, 1, 0}, {.stream = 1, .cost = &cost}};
  CHECK_THAT(hal::model_timeline(profile, commands).commands[3].start_us, WithinRel(1 + profile.timing.event_us));
  CHECK_THAT(hal::model_timeline(profile, commands, true).total_us, WithinRel(4 * profile.timing.enqueue_us + 1, 1e-9));
}
