#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>

#include "hal/device/recorder.hpp"
#include "hal/executor/seeded_executor.hpp"
#include "hal/sim/check_order.hpp"
#include "tests/support/hand_plan.hpp"

using namespace jumar;
using namespace jumar::testing;
using Catch::Matchers::ContainsSubstring;

namespace {

Tensor four() { return Tensor::of<float>({4}, {1, -2, 3, -4}); }

/// Both the check of the plan alone and a strict run must report all of `words`.
void expect_report(const HandPlan& hand, const std::vector<std::string>& words) {
  hal::SeededExecutor executor(0);
  const auto device = hal::open_device({.name = "sim:910b2", .strict = true}, executor);
  const std::string alone = failure_of([&] { hal::check_order(hand.plan, Dims{4}); });
  const std::string running = failure_of([&] { run_on(device, hand, {four()}, {4}); });
  for (const std::string& word : words) {
    CHECK_THAT(alone, ContainsSubstring(word));
    CHECK_THAT(running, ContainsSubstring(word));
  }
}

void erase(HandPlan& hand, Command::Kind kind, int event) {
  std::erase_if(hand.plan.commands,
                [&](const Command& command) { return command.kind == kind && command.event == event; });
}

}  // namespace

TEST_CASE("a sound plan passes") { CHECK_NOTHROW(hal::check_order(diamond(Side::Device).plan, Dims{4})); }

TEST_CASE("a missing wait is a race between two nodes") {
  HandPlan hand = diamond(Side::Device);
  erase(hand, Command::Kind::Wait, 1);
  expect_report(hand, {"race", "'negate'", "'product'", "float32[4]"});
}

TEST_CASE("bytes reused under a reader on another stream are a race") {
  HandPlan hand(Side::Device);
  const int x = hand.input(floats({4}));
  const int first = hand.apply("first", Unary{UnaryOp::Neg}, {x});
  hand.output(hand.order(0, 1).apply("reader", Unary{UnaryOp::Abs}, {first}));
  const int second = hand.on(0).apply("second", Unary{UnaryOp::Neg}, {x});
  hand.output(second);
  hand.plan.buffers[second].above = hand.plan.buffers[first].above;
  expect_report(hand, {"race", "'reader'", "'second'"});
}

TEST_CASE("bytes reused before their last reader are a use after free") {
  HandPlan hand(Side::Device);
  const int x = hand.input(floats({4}));
  const int first = hand.apply("first", Unary{UnaryOp::Neg}, {x});
  const int second = hand.apply("second", Unary{UnaryOp::Abs}, {x});
  hand.output(hand.apply("late", Unary{UnaryOp::Neg}, {first}));
  hand.plan.buffers[second].above = hand.plan.buffers[first].above;
  expect_report(hand, {"use after free", "'late'", "'second'"});
}

TEST_CASE("a wait without its record is reported") {
  HandPlan hand = diamond(Side::Device);
  SECTION("never recorded") {
    erase(hand, Command::Kind::Record, 1);
    expect_report(hand, {"unrecorded event", "'product'", "'negate'"});
  }
  SECTION("two streams that wait for each other") {
    erase(hand, Command::Kind::Record, 0);
    hand.plan.commands.push_back({.kind = Command::Kind::Record, .stream = 0, .event = 0});
    expect_report(hand, {"deadlock", "'negate'"});
  }
}

TEST_CASE("a wait that is issued before its record names the tasks on both sides") {
  struct Hasty final : hal::Handshake {
    void announce(int /*record*/, int /*waiter*/) override {}
    bool heard(int /*record*/) override { return true; }
  } hasty;
  HandPlan hand;
  const int first = hand.apply("first", Unary{UnaryOp::Neg}, {hand.input(floats({4}))});
  hand.output(hand.order(0, 1).apply("second", Unary{UnaryOp::Abs}, {first}));
  hal::SeededExecutor executor(0);
  const auto device = hal::open_device({.strict = true}, executor);
  const auto stream = device->create_stream();
  const std::vector<Value> inputs = {four()};
  hal::Launch launch;
  launch.begin(bind_on(device, hand, {4}), inputs);
  size_t position = 0;
  hal::issue(launch, 1, *stream, position, hasty);
  drain(*device, *stream);
  const Error error = launch.error().value_or(Error(ErrorCode::Internal, "none"));
  CHECK_THAT(error.what(),
             ContainsSubstring("unrecorded event") && ContainsSubstring("'first'") && ContainsSubstring("'second'"));
  launch.end();
}

TEST_CASE("a host kernel may not touch device memory") {
  HandPlan hand = diamond(Side::Device);
  std::ranges::find(hand.plan.commands, Command::Kind::Kernel, &Command::kind)->side = Side::Host;
  expect_report(hand, {"wrong side", "'negate'"});
}

TEST_CASE("memory is poisoned, and may not be freed under queued work") {
  hal::SeededExecutor executor(0);
  const auto device = hal::open_device({.name = "sim:910b2", .strict = true}, executor);
  const auto stream = device->create_stream();
  hal::Buffer buffer = device->allocate(4, Side::Device);
  uint32_t word = 0;
  stream->copy(&word, Side::Host, buffer.get(), Side::Device, 4);
  drain(*device, *stream);
  CHECK(word == 0xffffffff);
  stream->copy(&word, Side::Host, buffer.get(), Side::Device, 4);
  buffer = nullptr;
  drain(*device, *stream);
  CHECK_THAT(stream->take_error().value().what(), ContainsSubstring("use after free"));

  Request request(bind_on(device, diamond(Side::Device), {4}), {four()});
  CHECK_THAT(failure_of([&] { request.submit().launch.end(); }),
             ContainsSubstring("use after free") && ContainsSubstring("'sum'"));
  request.result();
}

TEST_CASE("the seed varies the order of streams on real threads, and not the result") {
  const auto pool = hal::make_thread_pool(1);
  std::set<bool> negate_came_first;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const auto recorder = std::make_shared<hal::Recorder>();
    const auto device = hal::open_device({.strict = true, .seed = seed, .recorder = recorder}, *pool);
    CHECK(elements(run_on(device, diamond(), {four()}, {4})[0]) == std::vector<float>{0, 6, -6, 20});
    const std::string trace = recorder->trace();
    negate_came_first.insert(trace.find("negate") < trace.find("size"));
  }
  CHECK(negate_came_first.size() == 2);
}
