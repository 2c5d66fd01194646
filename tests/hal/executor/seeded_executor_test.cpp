#include "hal/executor/seeded_executor.hpp"

#include <catch2/catch_test_macros.hpp>

#include <jumar/error.hpp>

using namespace jumar::hal;
using namespace std::chrono_literals;

TEST_CASE("the seed alone decides the order of jobs") {
  auto order = [](uint64_t seed) {
    SeededExecutor executor(seed);
    std::string log;
    for (char name = 'a'; name <= 'z'; ++name) executor.post([&log, name] { log += name; });
    executor.settle();
    return log;
  };
  CHECK(order(1).size() == 26);
  CHECK(order(1) == order(1));
  CHECK(order(1) != order(2));
}

TEST_CASE("the virtual clock passes kernels' time by itself, and a timer's only when asked") {
  SeededExecutor executor(0);
  std::vector<Duration> times;
  const Job note = [&] { times.push_back(executor.now()); };
  executor.after(1h, note);
  executor.after(2ms, note);
  executor.cancel(executor.after(3ms, note));
  executor.yield(5ms, note);
  CHECK(executor.settle());
  CHECK(times == std::vector<Duration>{2ms, 5ms});
  executor.advance(30min);
  CHECK(executor.now() == 30min + 5ms);
  executor.advance(30min);
  CHECK(times == std::vector<Duration>{2ms, 5ms, 1h});
}

TEST_CASE("a stalled slow job is withheld, and waiting for it is a deadlock") {
  SeededExecutor executor(0);
  Latch done;
  executor.stall_slow_jobs(true);
  CHECK_THROWS_AS(executor.lend([&] { executor.post_slow([&] { done.open(); }); }, done), jumar::Error);
  executor.stall_slow_jobs(false);
  executor.settle();
  CHECK(done.is_open());
}
