#include <catch2/generators/catch_generators.hpp>

#include "tests/actors/session/fixtures.hpp"
#include "tests/hal/ascend/runtime.hpp"
#include "tests/hal/ascend/standin/machine.hpp"

// The stand-in runs a stream's work only when somebody waits for it, so work that is out of order gives wrong values.

namespace jumar::testing {
namespace {

using namespace std::chrono_literals;

constexpr size_t kBytes = 2 * sizeof(float);

/// A host with its own context, stream and memory, and a session beside them.
class CannHost {
 public:
  CannHost() {
    call("aclrtCreateContext", &context_, 0);
    call("aclrtCreateStream", &stream);
    call("aclrtCreateEventExWithFlag", &event, 1U);
    call("aclrtCreateEventWithFlag", &blocker_, 1U);
    call("aclrtMallocHost", &pinned_, 64 + kBytes);
    for (void*& address : memory_) call("aclrtMalloc", &address, kBytes, 0);
    x = session.wrap_device_memory(DType::F32, {2}, memory_[0]);
    y = session.wrap_device_memory(DType::F32, {2}, memory_[1]);
  }
  CannHost(const CannHost&) = delete;
  ~CannHost() {
    session.finalize();
    call("aclrtDestroyStream", stream);
    for (void* handle : {event, blocker_}) call("aclrtDestroyEvent", handle);
    for (void* address : memory_) call("aclrtFree", address);
    call("aclrtFreeHost", pinned_);
    call("aclrtDestroyContext", context_);
  }

  template <class... Arguments>
  static void call(const char* name, Arguments... arguments) {
    CHECK(call_runtime(name, arguments...) == 0);
  }

  void enqueue_input(const Floats& values) {
    std::ranges::copy(values, static_cast<float*>(pinned_));
    call("aclrtMemcpyAsync", memory_[0], kBytes, pinned_, kBytes, 1, stream);
  }

  /// Copies `y` on the stream, and waits with CANN's calls alone.
  Floats fetch_output() {
    float* result = static_cast<float*>(pinned_) + 16;  // A copy must be aligned to 64 bytes.
    call("aclrtMemcpyAsync", result, kBytes, memory_[1], kBytes, 2, stream);
    call("aclrtSynchronizeStream", stream);
    return {result, result + 2};
  }

  void block_stream() { call("aclrtStreamWaitEvent", stream, blocker_); }
  void unblock_stream() {
    void* other = nullptr;
    call("aclrtCreateStream", &other);
    call("aclrtRecordEvent", blocker_, other);
    call("aclrtDestroyStream", other);
  }

  Session session{{.devices = {"ascend"}}};
  GraphHandle twice = session.add("twice", model_named("double"));
  void* stream = nullptr;
  void* event = nullptr;
  Tensor x;
  Tensor y;

 private:
  void* context_ = nullptr;
  void* blocker_ = nullptr;
  void* pinned_ = nullptr;
  std::array<void*, 2> memory_{};
};

TEST_CASE("requests on a wrapped stream run between the host's own work there") {
  const size_t before = standin::living_objects();
  {
    CannHost host;
    const HostStream stream = host.session.wrap_stream(host.stream);
    CHECK(host.session.wrap_stream(host.stream).id == stream.id);
    const Tensor middle = host.session.allocate_on_device(DType::F32, {2});
    for (const float value : {1.F, 2.F, 3.F}) {
      host.enqueue_input({value, -1});
      host.twice.submit({host.x}, {.into = {middle}, .stream = stream});
      host.twice.submit({middle}, {.into = {host.y}, .stream = stream});
      CHECK(host.fetch_output() == Floats{4 * value, -4});
    }
    CHECK(host.twice.counters().bytes_to_device + host.twice.counters().bytes_to_host == 0);
    host.enqueue_input({5, 6});
    CHECK(first(host.twice.run({host.x}, {.stream = stream})) == Floats{10, 12});
  }
  CHECK(standin::living_objects() == before);
}

TEST_CASE("events order a stream of the session's with the host's stream, whoever made them") {
  CannHost host;
  Session& session = host.session;
  const HostStream own = session.create_stream();
  host.enqueue_input({1, 2});
  if (GENERATE(true, false)) {
    const HostEvent event = session.wrap_event(host.event);
    host.call("aclrtRecordEvent", host.event, host.stream);
    session.wait(own, event);
    host.twice.submit({host.x}, {.into = {host.y}, .stream = own});
    session.record(own, event);
    host.call("aclrtStreamWaitEvent", host.stream, host.event);
  } else {
    const HostStream wrapped = session.wrap_stream(host.stream);
    const HostEvent event = session.create_event();
    session.record(wrapped, event);
    session.wait(own, event);
    host.twice.submit({host.x}, {.into = {host.y}, .stream = own});
    session.record(own, event);
    session.wait(wrapped, event);
  }
  CHECK(host.fetch_output() == Floats{2, 4});
}

TEST_CASE("synchronizing a wrapped stream or event waits for the host's work too") {
  CannHost host;
  const HostStream stream = host.session.wrap_stream(host.stream);
  const Tensor got = row({0, 0});
  host.enqueue_input({1, 2});
  if (GENERATE(true, false)) {
    host.session.synchronize(stream);
  } else {
    host.session.record(stream, host.session.wrap_event(host.event));
    host.session.synchronize(host.session.wrap_event(host.event));
  }
  copy_tensor(host.x, got);
  CHECK(floats_in(got) == Floats{1, 2});
}

TEST_CASE("a request that waits for the host's stream can end in any way, and the stream goes on") {
  CannHost host;
  const HostStream stream = host.session.wrap_stream(host.stream);
  copy_tensor(row({7, 7}), host.y);
  host.block_stream();
  const Request late = host.twice.submit({host.x}, {.timeout = 1ms, .into = {host.y}, .stream = stream});
  const Request wrong = host.twice.submit({}, {.stream = stream});
  const Request abandoned = host.twice.submit({host.x}, {.into = {host.y}, .stream = stream});
  CHECK(code_of([&] { late.get(); }) == "deadline_exceeded");
  CHECK(!abandoned.wait_for(2ms));
  host.session.finalize();
  CHECK(code_of([&] { abandoned.get(); }) == "cancelled");
  CHECK(wrong.done());
  host.unblock_stream();
  CHECK(host.fetch_output() == Floats{7, 7});
}

TEST_CASE("a failure of CANN's on a wrapped stream ends the request, and leaves the stream open") {
  const auto [function, status, code] = GENERATE(std::tuple{"aclrtSynchronizeEvent", 507015, "device_fault"},
                                                 std::tuple{"aclrtCreateEventWithFlag", 207007, "resource_exhausted"},
                                                 std::tuple{"aclrtResetEvent", 107000, "internal"});
  CannHost host;
  const RunOptions options{.into = {host.y}, .stream = host.session.wrap_stream(host.stream)};
  host.enqueue_input({1, 2});
  standin::inject(function, status);
  CHECK(code_of([&] { host.twice.run({host.x}, options); }) == code);
  host.twice.submit({host.x}, options);
  CHECK(host.fetch_output() == Floats{2, 4});
}

TEST_CASE("threads may share a wrapped stream, and it passes their requests only once all have ended") {
  CannHost host;
  const HostStream stream = host.session.wrap_stream(host.stream);
  const Model model = model_of("g (float[2] x, float[2] a) => (float[2] b) { b = Add(a, x) }");
  const GraphHandle add = host.session.add("add", model, GraphOptions{.variables = {{"sum", "a", "b"}}});
  host.session.set_variable("sum", row({0, 0}));
  host.enqueue_input({1, 2});
  std::array<std::vector<Request>, 4> requests;
  {
    std::vector<std::jthread> threads;
    for (std::vector<Request>& own : requests) {
      threads.emplace_back([&] {
        for (int i = 0; i < 25; ++i) {
          own.push_back(add.submit({host.x}, {.stream = stream}));
          if (i % 3 == 0) own[i / 2].cancel();
        }
      });
    }
  }
  host.fetch_output();
  float succeeded = 0;
  for (const std::vector<Request>& own : requests) {
    CHECK(std::ranges::all_of(own, &Request::done));
    for (const Request& request : own) succeeded += code_of([&] { request.get(); }) == "ok" ? 1 : 0;
  }
  CHECK(floats_in(host.session.variable("sum")) == Floats{succeeded, 2 * succeeded});
}

TEST_CASE("wrapping needs a handle, and a context on the calling thread") {
  CannHost host;
  CHECK(code_of([&] { host.session.wrap_stream(nullptr); }) == "invalid_argument");
  std::string failure;
  std::thread([&] { failure = failure_of([&] { host.session.wrap_event(host.event); }); }).join();
  CHECK(contains(failure, "no CANN context"));
  auto* unaligned = static_cast<std::byte*>(address_of(host.x)) + 4;
  CHECK(contains(failure_of([&] { host.session.wrap_device_memory(DType::F32, {1}, unaligned); }), "aligned to 64"));
}

}  // namespace
}  // namespace jumar::testing
