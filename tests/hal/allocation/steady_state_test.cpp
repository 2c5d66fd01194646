#include <catch2/catch_test_macros.hpp>

#include "tests/support/allocation_counter.hpp"
#include "tests/support/hand_plan.hpp"

using namespace jumar;
using namespace jumar::testing;

namespace {

/// Issues stream 0 and stream 1 in turn.
struct Records final : hal::Handshake {
  void announce(int record, int /*waiter*/) override { submitted.at(record) = true; }
  bool heard(int record) override { return submitted.at(record); }
  std::array<bool, 2> submitted{};
};

}  // namespace

TEST_CASE("a request on two streams and into the caller's buffer allocates nothing") {
  const auto pool = hal::make_thread_pool(1);
  const auto device = hal::open_device({}, *pool);
  hal::LoadedPlan loaded(device, diamond().shared());
  const Dims symbols = {100};
  loaded.bind(symbols);
  const std::array streams = {device->create_stream(), device->create_stream()};
  const std::vector<Value> inputs = {Tensor::zeros(DType::F32, symbols)};
  const std::vector<Value> into = {Tensor::zeros(DType::F32, symbols)};
  hal::Launch launch;
  hal::Latch* done = nullptr;
  const hal::Job start = [&] {
    Records records;
    std::array<size_t, 2> positions{};
    for (const int index : {0, 1, 0}) hal::issue(launch, index, *streams[index], positions[index], records);
    streams[1]->notify([&streams, &done] { streams[0]->notify([&done] { done->open(); }); });
  };
  auto requests = [&] {
    const int before = allocations;
    for (int i = 0; i < 100; ++i) {
      hal::Latch latch;
      done = &latch;
      launch.begin(loaded.find(symbols), inputs, into);
      pool->lend(start, latch);
      launch.end();
    }
    return allocations - before;
  };
  requests();
  CHECK(requests() == 0);
}
