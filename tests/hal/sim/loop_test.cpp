#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "hal/executor/seeded_executor.hpp"
#include "tests/support/hand_plan.hpp"

using namespace jumar;
using namespace jumar::testing;
using Catch::Matchers::ContainsSubstring;

namespace {

Type count() { return {DType::I64, {}}; }
Type flag() { return {DType::Bool, {}}; }
Tensor number(int64_t value) { return Tensor::of<int64_t>({}, {value}); }
Tensor truth(bool value) { return Tensor::copy_of(DType::Bool, {}, std::as_bytes(std::span(&value, 1))); }

/// (trips, condition, total, limit): adds each trip's number to total while that stays below limit. If `nested`, a
/// trip runs the whole plain loop instead.
HandPlan counting_loop(bool nested = false) {
  HandPlan body;
  const int trip = body.input(count());
  const int total = body.input(count());
  const int limit = body.input(count());
  const int next = nested ? body.kernel("inner", counting_loop().plan.kernels[0].op,
                                        {limit, body.constant(truth(true)), total, limit}, {count()})[0]
                          : body.apply("add", Binary{BinaryOp::Add}, {total, trip});
  body.output(body.kernel("less", Binary{BinaryOp::Less}, {next, limit}, {flag()})[0]);
  body.output(next);
  HandPlan hand;
  const std::vector inputs = {hand.input(count()), hand.input(flag()), hand.input(count()), hand.input(count())};
  hand.output(hand.kernel("loop", Loop{.carried = 1, .body = body.shared()}, inputs, {count()})[0]);
  return hand;
}

}  // namespace

TEST_CASE("a loop ends by its trips or its condition, whether or not it pauses") {
  hal::SeededExecutor seeded(3);
  const auto pool = hal::make_thread_pool(1);
  for (hal::Executor* executor : {static_cast<hal::Executor*>(&seeded), pool.get()}) {
    const auto device = hal::open_device({}, *executor);
    auto total = [&](bool nested, int64_t trips, bool condition, int64_t limit) {
      const auto outputs =
          run_on(device, counting_loop(nested), {number(trips), truth(condition), number(100), number(limit)});
      return elements<int64_t>(outputs[0])[0];
    };
    CHECK(total(false, 0, true, 1000) == 100);
    CHECK(total(false, 5, false, 1000) == 100);
    CHECK(total(false, 4, true, 1000) == 106);
    CHECK(total(false, 5, true, 1000) == 110);
    CHECK(total(false, 99, true, 103) == 103);
    CHECK(total(false, 100, true, 103) == 103);
    CHECK(total(true, 3, true, 120) == 121);
  }
}

TEST_CASE("a scan reads and stacks rows in either direction") {
  HandPlan body;
  body.input(count());
  const int total = body.input(floats({2}));
  const int next = body.apply("add", Binary{BinaryOp::Add}, {total, body.input(floats({2}))});
  body.output(body.constant(truth(true)));
  body.output(next);
  body.output(next);
  hal::SeededExecutor executor(0);
  for (const bool reverse : {false, true}) {
    HandPlan hand;
    const Type rows = floats({Size::symbol(0), 2});
    const std::vector inputs = {hand.constant(number(3)), hand.constant(truth(true)),
                                hand.constant(Tensor::zeros(DType::F32, {2})), hand.input(rows)};
    for (const int value : hand.kernel("scan", Loop{1, 1, reverse, body.shared()}, inputs, {floats({2}), rows}))
      hand.output(value);
    const auto outputs =
        run_on(hal::open_device({}, executor), hand, {Tensor::of<float>({3, 2}, {1, 2, 3, 4, 5, 6})}, {3});
    CHECK(elements(outputs[0]) == std::vector<float>{9, 12});
    CHECK(elements(outputs[1]) ==
          (reverse ? std::vector<float>{9, 12, 8, 10, 5, 6} : std::vector<float>{1, 2, 4, 6, 9, 12}));
  }
}

TEST_CASE("a job on the only thread cancels an endless loop, nested or not") {
  hal::SeededExecutor seeded(3);
  const auto pool = hal::make_thread_pool(1);
  for (hal::Executor* executor : {static_cast<hal::Executor*>(&seeded), pool.get()}) {
    for (const bool nested : {false, true}) {
      Request request(bind_on(hal::open_device({}, *executor), counting_loop(nested)),
                      {number(INT64_MAX), truth(true), number(INT64_MIN), number(INT64_MAX)});
      executor->after(std::chrono::milliseconds(2), [&] { request.launch.cancel(); });
      CHECK_THAT(failure_of([&] { request.submit().result(); }), ContainsSubstring("cancelled"));
    }
  }
}

TEST_CASE("an error in a loop names the loop, the trip and the node inside") {
  HandPlan body;
  const int trip = body.input(count());
  const int picked =
      body.kernel("pick", Gather{}, {body.constant(Tensor::of<float>({2}, {1, 2})), trip}, {floats({})})[0];
  body.input(floats({}));
  body.output(body.constant(truth(true)));
  body.output(picked);
  HandPlan hand;
  const std::vector inputs = {hand.constant(number(5)), hand.constant(truth(true)), hand.input(floats({}))};
  hand.output(hand.kernel("loop", Loop{.carried = 1, .body = body.shared()}, inputs, {floats({})})[0]);
  hal::SeededExecutor executor(0);
  CHECK_THAT(failure_of([&] { run_on(hal::open_device({}, executor), hand, {Tensor::zeros(DType::F32, {})}); }),
             ContainsSubstring("node 'loop'") && ContainsSubstring("trip 2: node 'pick' (Gather) with float32[2]"));
}
