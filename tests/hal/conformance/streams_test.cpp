#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>

#include "hal/device/fabric.hpp"
#include "tests/hal/conformance/back_end.hpp"

using namespace jumar;
using namespace jumar::testing;
using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;

namespace {

Floats diamond_of(Floats values) {
  for (float& x : values) x = -x * std::abs(x) + std::abs(x);
  return values;
}

Tensor line(const Floats& values) { return Tensor::of<float>({std::ssize(values)}, values); }

}  // namespace

TEST_CASE("a wait keeps the record that was latest when it was submitted") {
  const BackEnd back_end;
  hal::Device& device = *back_end.device;
  const auto producer = device.create_stream();
  const auto consumer = device.create_stream();
  const auto event = device.create_event();
  std::vector<int> sent(20);
  std::iota(sent.begin(), sent.end(), 1);
  std::vector<int> received(sent.size());
  std::vector<hal::Buffer> buffers;
  for (size_t i = 0; i < sent.size(); ++i) {
    void* first = buffers.emplace_back(device.allocate(sizeof(int), back_end.side)).get();
    void* second = buffers.emplace_back(device.allocate(sizeof(int), back_end.side)).get();
    CHECK(reinterpret_cast<uintptr_t>(first) % 64 == 0);
    producer->copy(first, back_end.side, &sent[i], Side::Host, sizeof(int));
    producer->copy(second, back_end.side, first, back_end.side, sizeof(int));
    producer->record(*event);
    consumer->wait(*event);
    consumer->copy(&received[i], Side::Host, second, back_end.side, sizeof(int));
  }
  drain(device, *consumer);
  CHECK(received == sent);
  CHECK_FALSE(consumer->take_error());
  drain(device, *producer);
}

TEST_CASE("a wait for an event with no record holds nothing up") {
  const BackEnd back_end;
  const auto stream = back_end.device->create_stream();
  stream->wait(*back_end.device->create_event());
  drain(*back_end.device, *stream);
  CHECK(stream->take_error().has_value() == (back_end.options.strict && back_end.options.name.starts_with("sim")));
}

TEST_CASE("one plan serves every size, again and again, on two streams") {
  const BackEnd back_end;
  hal::LoadedPlan loaded(back_end.device, diamond(back_end.side).shared());
  for (int round = 0; round < 4; ++round) {
    for (const int64_t size : {5, 0, 1000}) {
      Floats values(size);
      std::iota(values.begin(), values.end(), -2.0F - static_cast<float>(round));
      CHECK(elements(Request(loaded.bind(Dims{size}), {line(values)}).submit().result()[0]) == diamond_of(values));
    }
  }
}

TEST_CASE("requests in flight on one binding keep their own memory") {
  const BackEnd back_end;
  const auto binding = bind_on(back_end.device, diamond(back_end.side), {2});
  for (int round = 0; round < 2; ++round) {
    std::deque<Request> requests;
    for (int i = 0; i < 6; ++i) requests.emplace_back(binding, std::vector<Value>{line({1.0F * i, -3})}).submit();
    for (int i = 0; i < 6; ++i) CHECK(elements(requests[i].result()[0]) == diamond_of({1.0F * i, -3}));
  }
}

TEST_CASE("an event id is reused, and host kernels run between the device's") {
  const BackEnd back_end;
  HandPlan hand(back_end.side);
  hand.plan.events = 1;
  int value = hand.input(floats({2}));
  for (int hop = 0; hop < 6; ++hop) {
    value = hand.order(hop % 2, 1 - hop % 2, 0).move(value, hop % 3 == 1 ? Side::Host : back_end.side);
    value = hand.apply("double", Binary{BinaryOp::Add}, {value, value});
  }
  hand.output(value);
  const auto binding = bind_on(back_end.device, hand);
  for (const float x : {1.0F, 2.0F, 3.0F})
    CHECK(elements(Request(binding, {line({x, -1})}).submit().result()[0]) == Floats{64 * x, -64});
}

TEST_CASE("outputs go to the caller's buffer, if it fits") {
  const BackEnd back_end;
  const auto binding = bind_on(back_end.device, diamond(back_end.side), {2});
  for (const float x : {2.0F, 3.0F, 4.0F}) {
    const std::vector<Value> into = {line({0, 0})};
    Request(binding, {line({x, -1})}, into).submit().result();
    CHECK(elements(into[0]) == diamond_of({x, -1}));
  }
  CHECK_THAT(failure_of([&] { Request(binding, {line({1, 2})}, std::vector<Value>{line({0})}); }),
             ContainsSubstring("float32[1]"));
}

TEST_CASE("the device's own host memory serves as input and output, and outlives the device") {
  BackEnd back_end;
  auto allocate = [&] { return Tensor(DType::F32, {1}, back_end.device->allocate(sizeof(float), Side::Host)); };
  const Tensor input = allocate();
  const std::vector<Value> into = {allocate()};
  input.values<float>()[0] = 3;
  Request(bind_on(back_end.device, diamond(back_end.side), {1}), {input}, into).submit().result();
  back_end.device = nullptr;
  CHECK(elements(into[0]) == diamond_of({3}));
}

TEST_CASE("a cancelled launch ends on every stream, and writes no output") {
  const BackEnd back_end;
  const std::vector<Value> into = {line({7, 7})};
  Request request(bind_on(back_end.device, diamond(back_end.side), {2}), {line({1, 2})}, into);
  request.launch.cancel();
  CHECK_THAT(failure_of([&] { request.submit().result(); }), ContainsSubstring("cancelled"));
  CHECK(elements(into[0]) == Floats{7, 7});
}

TEST_CASE("an index out of range fails its request alone, by node, shapes and stream") {
  const BackEnd back_end;
  HandPlan hand(back_end.side);
  const int index = hand.input({DType::I32, {2}});
  hand.output(hand.order(0, 1).kernel("pick", Gather{}, {hand.constant(line({10, 20, 30})), index}, {floats({2})})[0]);
  const auto binding = bind_on(back_end.device, hand);
  auto pick = [&](int last) { return Request(binding, {Tensor::of<int32_t>({2}, {1, last})}).submit().result()[0]; };
  for (const int bad : {3, -4, INT32_MAX}) {
    CHECK_THAT(failure_of([&] { pick(bad); }),
               ContainsSubstring("invalid_argument: node 'pick' (Gather) with float32[3], int32[2] on stream 1"));
    CHECK(elements(pick(-3)) == Floats{20, 10});
  }
}

TEST_CASE("WrapIndex wraps negative indices, and fails past either end") {
  const BackEnd back_end;
  HandPlan hand(back_end.side);
  const int index = hand.input({DType::I32, {2}});
  hand.output(
      hand.apply("wrap", Binary{BinaryOp::WrapIndex}, {index, hand.constant(Tensor::of<int32_t>({2}, {5, 3}))}));
  const auto binding = bind_on(back_end.device, hand);
  auto wrap = [&](int last) { return Request(binding, {Tensor::of<int32_t>({2}, {4, last})}).submit().result()[0]; };
  CHECK(elements<int32_t>(wrap(-3)) == std::vector{4, 0});
  for (const int bad : {3, -4}) CHECK_THAT(failure_of([&] { wrap(bad); }), ContainsSubstring("node 'wrap'"));
}

TEST_CASE("the memory budget refuses a large request, and serves a small one after it") {
  BackEnd back_end;
  back_end.options.memory_limit = 100'000;
  const auto device = hal::open_device(back_end.options, *back_end.executor);
  CHECK_THAT(failure_of([&] { run_on(device, diamond(back_end.side), {line(Floats(10'000))}, {10'000}); }),
             ContainsSubstring("resource_exhausted") && ContainsSubstring("100000"));
  CHECK(elements(run_on(device, diamond(back_end.side), {line({2})}, {1})[0]) == diamond_of({2}));
  device->trim();
  CHECK(device->memory_use().working + device->memory_use().idle == 0);
}

TEST_CASE("collectives between two devices") {
  using Kind = Collective::Kind;
  BackEnd back_end;
  const bool on_cards = back_end.options.name.starts_with("ascend");
  if (on_cards && hal::list_devices().back().name == "ascend:0") SKIP("this machine has one card");
  back_end.options.fabric = hal::make_fabric();
  std::vector<std::shared_ptr<hal::Device>> devices;
  for (const int rank : {0, 1}) {
    back_end.options.rank = rank;
    if (on_cards) back_end.options.name = "ascend:" + std::to_string(rank);
    devices.push_back(hal::open_device(back_end.options, *back_end.executor));
  }
  auto expect = [&](Collective collective, const Floats& result) {
    std::deque<Request> requests;
    for (const int rank : {0, 1}) {
      HandPlan hand(back_end.side);
      const std::vector input = {hand.input(floats({2}))};
      const bool receives = collective.kind == Kind::Send && rank == 1;
      if (receives) collective = {.kind = Kind::Receive, .peer = 0, .ranks = 2};
      hand.output(
          hand.kernel("meet", collective, receives ? std::vector<int>() : input, {floats({std::ssize(result)})})[0]);
      requests.emplace_back(bind_on(devices[rank], hand),
                            std::vector<Value>{line(rank == 0 ? Floats{1, 5} : Floats{3, 2})});
    }
    for (Request& request : requests) request.submit();
    for (Request& request : requests) CHECK(elements(request.result()[0]) == result);
  };
  expect({Kind::AllReduce, ReduceOp::Sum, 0, 2}, {4, 7});
  expect({Kind::AllReduce, ReduceOp::Prod, 0, 2}, {3, 10});
  expect({Kind::AllReduce, ReduceOp::Min, 0, 2}, {1, 2});
  expect({Kind::AllReduce, ReduceOp::Max, 0, 2}, {3, 5});
  expect({.kind = Kind::AllGather, .ranks = 2}, {1, 5, 3, 2});
  if (devices[0]->profile().soc.starts_with("Ascend310")) return;
  expect({.kind = Kind::Broadcast, .peer = 1, .ranks = 2}, {3, 2});
  expect({.kind = Kind::Send, .peer = 1, .ranks = 2}, {1, 5});
}
