#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>

#include "hal/device/fabric.hpp"
#include "tests/hal/ascend/runtime.hpp"
#include "tests/hal/ascend/standin/machine.hpp"
#include "tests/support/hand_plan.hpp"

using namespace jumar;
using namespace jumar::testing;
using Catch::Matchers::ContainsSubstring;

namespace {

/// For the whole program, so that no test here can reach a real card, or the user's cache of verdicts.
struct Surroundings {
  Surroundings() {
    setenv("JUMAR_CANN_PATH", STANDIN_FOLDER, 1);
    setenv("XDG_CACHE_HOME", cache.c_str(), 1);
    std::filesystem::create_directories(cache);
  }
  Surroundings(const Surroundings&) = delete;
  ~Surroundings() {
    std::error_code ignored;
    std::filesystem::remove_all(cache, ignored);
  }

  std::filesystem::path cache = std::filesystem::temp_directory_path() / ("jumar-test-" + std::to_string(getpid()));
};
const Surroundings kSurroundings;

struct Card {
  explicit Card(bool strict = false) : device(hal::open_device({.name = "ascend", .strict = strict}, *executor)) {}

  /// Runs the diamond on streams that last, and returns how often it called `function`.
  int calls_in_request(const char* function, float x) {
    const int before = standin::calls_of(function);
    const std::vector<Value> inputs = {Tensor::of<float>({1}, {x})};
    hal::Launch launch;
    launch.begin(binding, inputs);
    hal::issue_all(launch, streams);
    for (const auto& stream : streams) drain(*device, *stream);
    CHECK_FALSE(launch.error());
    CHECK(elements(launch.outputs()[0]) == std::vector{x - x * x});
    launch.end();
    return standin::calls_of(function) - before;
  }

  std::unique_ptr<hal::Executor> executor = hal::make_thread_pool(1);
  std::shared_ptr<hal::Device> device;
  std::shared_ptr<const hal::Binding> binding = bind_on(device, diamond(Side::Device), {1});
  std::vector<std::shared_ptr<hal::Stream>> streams = {device->create_stream(), device->create_stream()};
};

}  // namespace

TEST_CASE("a binding that repeats is captured, and then costs one launch") {
  Card card;
  CHECK(card.calls_in_request("aclnnNeg", 2) == 1);
  CHECK(card.calls_in_request("aclmdlRICaptureBegin", 3) == 1);
  CHECK(card.calls_in_request("aclmdlRIExecuteAsync", 4) == 1);
  CHECK(card.calls_in_request("aclnnNeg", 5) == 0);
}

TEST_CASE("where CANN refuses a capture, launches stay eager on repeatable executors") {
  for (const auto& [function, code] :
       {std::pair{"aclmdlRICaptureBegin", 207000}, {"aclmdlRICaptureEnd", 507903}, {"aclnnMul", 107027}}) {
    Card card;
    card.calls_in_request(function, 2);
    standin::inject(function, code);
    card.calls_in_request(function, 3);
    CHECK(card.calls_in_request("aclnnNeg", 4) == 1);
    CHECK(card.calls_in_request("aclnnNegGetWorkspaceSize", 5) == 0);
  }
}

TEST_CASE("where CANN refuses to repeat an executor, the first phase runs again") {
  Card card(true);
  standin::inject("aclSetAclOpExecutorRepeatable", 561000, 3);  // the sum's, which comes last
  CHECK(card.calls_in_request("aclnnAddGetWorkspaceSize", 2) == 1);
  CHECK(card.calls_in_request("aclnnAddGetWorkspaceSize", 3) == 1);
  CHECK(card.calls_in_request("aclnnAddGetWorkspaceSize", 4) == 0);
}

TEST_CASE("a late fault names the nodes that it may come from, and the very node where strict") {
  for (int trial = 0; trial < 300; ++trial) {  // the other stream may hear of the fault first
    const bool strict = trial > 0;
    const Card card(strict);
    standin::inject("task", 507015, 2);
    const std::string error =
        failure_of([&] { Request(card.binding, {Tensor::zeros(DType::F32, {1})}).submit().result(); });
    CHECK_THAT(error, ContainsSubstring("device_fault") && ContainsSubstring("507015") && ContainsSubstring("EZ9999") &&
                          ContainsSubstring(strict ? "node 'product'" : "node '"));
  }
}

TEST_CASE("a closed device leaves nothing in CANN, and another user's context stays current") {
  const size_t before = standin::living_objects();
  {
    Card card;
    void* theirs = nullptr;
    void* current = nullptr;
    REQUIRE(call_runtime("aclrtCreateContext", &theirs, 0) == 0);
    for (const float x : {2.0F, 3.0F, 4.0F}) card.calls_in_request("", x);
    Card().device->allocate(1, Side::Device);
    call_runtime("aclrtGetCurrentContext", &current);
    CHECK(current == theirs);
    call_runtime("aclrtDestroyContext", theirs);
  }
  CHECK(standin::living_objects() == before);
}

TEST_CASE("without CANN, or past the last card, the device says what is missing") {
  const auto executor = hal::make_thread_pool(1);
  CHECK_THAT(failure_of([&] { hal::open_device({.name = "ascend:2"}, *executor); }),
             ContainsSubstring("CANN sees 2 cards"));
  CHECK_THAT(failure_of([&] { hal::open_device({.name = "ascend:x"}, *executor); }),
             ContainsSubstring("invalid_argument"));
  setenv("JUMAR_CANN_PATH", "/no/such/folder", 1);
  const std::string error = failure_of([&] { hal::open_device({.name = "ascend"}, *executor); });
  const hal::DeviceListing listed = hal::list_devices().back();
  setenv("JUMAR_CANN_PATH", STANDIN_FOLDER, 1);
  CHECK_THAT(error, ContainsSubstring("unavailable: CANN was not found"));
  CHECK_THAT(listed.unavailable, ContainsSubstring("/no/such/folder/libascendcl.so"));
}

TEST_CASE("a group gets new communicators once a lost rank is opened again") {
  const auto executor = hal::make_thread_pool(1);
  const auto fabric = hal::make_fabric();
  auto open = [&](int rank) {
    return hal::open_device({.name = "ascend:" + std::to_string(rank), .fabric = fabric, .rank = rank}, *executor);
  };
  std::array devices = {open(0), open(1)};
  HandPlan hand(Side::Device);
  hand.output(
      hand.apply("sum", Collective{.kind = Collective::Kind::AllReduce, .ranks = 2}, {hand.input(floats({1}))}));
  auto sum = [&] {
    Request first(bind_on(devices[0], hand), {Tensor::of<float>({1}, {1})});
    first.submit();
    run_on(devices[1], hand, {Tensor::of<float>({1}, {2})});
    return elements(first.result()[0])[0];
  };
  const auto run_diamond = [&] { run_on(devices[1], diamond(Side::Device), {Tensor::zeros(DType::F32, {1})}, {1}); };
  CHECK(sum() == 3);
  run_diamond();  // Otherwise the fault would strike a first-use check.
  standin::inject("task", 507015);
  CHECK_THAT(failure_of(run_diamond), ContainsSubstring("device_fault"));
  // HCCL may be busy when the old communicator is destroyed.
  const int destroyed = standin::calls_of("HcclCommDestroy");
  standin::inject("HcclCommDestroy", 20, 0, 2);
  devices[1] = open(1);
  CHECK(sum() == 3);
  CHECK(standin::calls_of("HcclCommDestroy") >= destroyed + 3);
}
