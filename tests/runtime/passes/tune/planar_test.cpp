#include <catch2/catch_test_macros.hpp>

#include "tests/runtime/passes/tune/comparison.hpp"

// Windows over long lines.

namespace jumar::test {
namespace {

TEST_CASE("a depthwise convolution with no other window near it stays channels-first") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t channels = test.one_of({1, 3});
    RandomWindow made = random_window(test, test.between(1, 2), channels);
    made.input.back() += 24 * made.window.strides.back();
    if (made.kernel.size() == 2 && seed % 3 == 0) made.input[2] += 60;
    const Var x = test.input(made.input);
    const Var w = test.weights(with_kernel({channels, 1}, made.kernel));
    const auto result = test.run({random_tail(test, ops::conv(x, w, {made.window, channels}, made.after), 1)});
    CHECK(result.error < kRounding);
    CHECK(result.count("planar depthwise") == 1);
    CHECK(result.count("View") == 0);
  }
}

TEST_CASE("depthwise convolutions in a row share their transposes") {
  Comparison test;
  const auto depthwise = [&](Var x) { return conv(x, test.weights({16, 1, 3, 3}), 1, 1, 16); };
  const auto result = test.run({depthwise(depthwise(test.input({1, 16, 8, 40})))});
  CHECK(result.error < kRounding);
  CHECK(result.count("depthwise") == 2);
}

TEST_CASE("a channels-last pool of stride 1 takes long lines in runs") {
  for (unsigned seed = 0; seed < 18; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    RandomWindow made = random_window(test, 2, test.one_of({3, 24}));
    made.window.strides.back() = 1;
    made.input.back() += 150;
    const Pool pool{static_cast<Pool::Kind>(seed % 3), made.kernel, made.window, made.after};
    const auto result = test.run({ops::pool(channels_last_input(test, made.input), pool)});
    CHECK(result.error < kRounding);
    CHECK(result.count("channels-last pool") == 1);
  }
}

}  // namespace
}  // namespace jumar::test
