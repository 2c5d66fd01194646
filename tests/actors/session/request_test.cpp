#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <future>
#include <jumar/simulation.hpp>

#include "fixtures.hpp"

namespace jumar::testing {
namespace {

using namespace std::chrono_literals;

/// A coroutine that starts at once, and that nobody awaits.
struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

Detached double_twice(GraphHandle graph, Floats* result, std::string* code, Tally* done) {
  Inputs inputs(std::vector<Value>(1, row({1})));
  Outputs outputs = co_await graph.submit(inputs);
  outputs = co_await graph.submit(outputs);
  *result = first(outputs);
  try {
    co_await graph.submit(Inputs());
  } catch (const Error& error) {
    *code = name_of(error.code());
  }
  done->add();
}

TEST_CASE("co_await gives outputs and throws errors") {
  Session session;
  Floats result;
  std::string code;
  Tally done;
  double_twice(session.add("g", model_named("double")), &result, &code, &done);
  REQUIRE(done.reaches(1));
  CHECK(result == Floats{4});
  CHECK(code == "invalid_argument");
}

TEST_CASE("a callback may submit, run, wait and throw") {
  std::string logged;
  Session session({.threads = GENERATE(1, 2), .log = [&](LogLevel level, std::string_view line) {
                     if (level == LogLevel::Warning) logged += line;
                   }});
  const GraphHandle graph = session.add("g", model_named("double"));
  Floats result;
  Tally done;
  graph.submit({row({1})}, [&](const Result& two) {
    const Outputs eight = graph.submit(graph.run(two.outputs)).get();
    graph
        .submit(eight,
                [&](const Result& sixteen) {
                  result = first(sixteen.outputs);
                  done.add();
                })
        .wait();
    throw std::runtime_error("on purpose");
  });
  REQUIRE(done.reaches(1));
  CHECK(result == Floats{16});
  CHECK(contains(logged, "on purpose"));
}

TEST_CASE("a callback may destroy its session") {
  auto session = std::make_unique<Session>();
  const GraphHandle graph = session->add("g", model_named("count_to"));
  const Request endless = graph.submit({scalar(INT64_MAX), row({1})}, [](const Result&) {});
  graph.submit({scalar(1), row({1})}, [&](const Result&) { session.reset(); }).wait();
  CHECK(code_of([&] { endless.get(); }) == "cancelled");
}

TEST_CASE("an endless Loop can be cancelled, timed out and interrupted, even on one thread") {
  Session session({.threads = GENERATE(1, 2)});
  const GraphHandle graph = session.add("g", model_named("count_to"));
  const Inputs endless{scalar(INT64_MAX), row({1})};
  const Request request = graph.submit(endless);
  CHECK(first(graph.run({scalar(2), row({1})})) == Floats{3});
  CHECK(!request.wait_for(2ms));
  request.cancel();
  CHECK(code_of([&] { request.get(); }) == "cancelled");
  CHECK(request.wait_for(0ms));
  CHECK(code_of([&] { graph.run(endless, {.timeout = 2ms}); }) == "deadline_exceeded");
  CHECK(code_of([&] { graph.run(endless, {.interrupted = [] { return true; }}); }) == "cancelled");
  const GraphCounters counters = graph.counters();
  CHECK(counters.cancelled == 2);
  CHECK(counters.timed_out == 1);
}

TEST_CASE("each of several blocking runs is asked about an interrupt until it says so") {
  Session session({.threads = 2});
  const GraphHandle graph = session.add("g", model_named("count_to"));
  const auto run_until_asked = [&](int times) {
    int asked = 0;
    const RunOptions options{.interrupted = [&] { return ++asked == times; }};
    return std::pair(code_of([&] { graph.run({scalar(INT64_MAX), row({1})}, options); }), asked);
  };
  std::future other = std::async(std::launch::async, run_until_asked, 3);
  CHECK(run_until_asked(1) == std::pair<std::string, int>("cancelled", 1));
  CHECK(other.get() == std::pair<std::string, int>("cancelled", 3));
  // The session's alarm has lapsed by now, and must start again.
  std::this_thread::sleep_for(60ms);
  CHECK(run_until_asked(2) == std::pair<std::string, int>("cancelled", 2));
}

TEST_CASE("a cancelled request ends only once its kernel has let go of the buffers") {
  Tally entered;
  Tally may_leave;
  Session session({.threads = 2});
  const GraphHandle graph =
      session.add("g", model_of("g (float[1] x) => (float[1] y) { y = test.Meet(x) }", with_meet([&] {
                                  entered.add();
                                  may_leave.reaches(1);
                                })));
  const Request request = graph.submit({row({1})});
  REQUIRE(entered.reaches(1));
  request.cancel();
  CHECK(graph.counters().in_flight == 1);
  CHECK(!request.done());
  may_leave.add();
  CHECK(code_of([&] { request.get(); }) == "cancelled");
}

TEST_CASE("two requests, and two slices of one request, run at once on real threads") {
  Tally arrived;
  std::atomic<int> met = 0;
  const LoadOptions meeting = with_meet([&] {
    arrived.add();
    met += arrived.reaches(2) ? 1 : 0;
  });
  Session session({.threads = 2});
  if (GENERATE(true, false)) {
    const GraphHandle graph =
        session.add("g", model_of("g (float[1] x) => (float[1] y) { y = test.Meet(x) }", meeting));
    const Request other = graph.submit({row({1})});
    graph.run({row({2})});
    other.get();
  } else {
    const Model model = model_of(R"(g (float[N] a, float[M] b) => (int64[1, P] y, int64[1, Q] z) {
                                      i = NonZero(a)
                                      j = NonZero(b)
                                      y = test.Meet(i)
                                      z = test.Meet(j) })",
                                 meeting);
    session.add("g", model).run({row({1}), row({0, 1})});
  }
  CHECK(met == 2);
}

TEST_CASE("a producer learns of a full queue at once, even while callbacks are stuck") {
  Simulation simulation(0);
  const GraphHandle graph = simulation.session().add("g", model_named("relu"), GraphOptions{.max_queued = 1});
  simulation.inject({Fault::Kind::SlowConsumer});
  const auto refused = [&] { return graph.submit({row({1})}, [](const Result&) {}).refused(); };
  CHECK(!refused());
  simulation.settle();
  CHECK(refused());
  simulation.clear_faults();
  simulation.settle();
  CHECK(!refused());
  simulation.finish();
}

TEST_CASE("an event holds one host stream back until another has reached it") {
  Simulation simulation(GENERATE(1, 2, 3));
  Session& session = simulation.session();
  const GraphHandle relu = session.add("relu", model_named("relu"));
  const GraphHandle twice = session.add("twice", model_named("double"));
  const HostStream producer = session.create_stream();
  const HostStream consumer = session.create_stream();
  const HostEvent ready = session.create_event();
  const Tensor between = row({9, 9});
  simulation.inject({Fault::Kind::KernelHangs, "relu"});
  const Request produced = relu.submit({row({-1, 2})}, {.into = {between}, .stream = producer});
  session.record(producer, ready);
  session.wait(consumer, ready);
  const Request consumed = twice.submit({between}, {.stream = consumer});
  simulation.settle();
  CHECK(!consumed.done());
  simulation.clear_faults();
  session.synchronize(ready);
  CHECK(produced.done());
  CHECK(first(consumed.get()) == Floats{0, 4});
  simulation.finish();
}

TEST_CASE("a KV cache in variables gives what passing it by hand gives") {
  const Model model = model_of(R"(
      g (float[1, 2] q, float[P, 2] past) => (float[1, 2] y, float[T, 2] present) {
        present = Concat<axis = 0>(past, q)
        keys = Transpose(present)
        scores = MatMul(q, keys)
        weights = Softmax(scores)
        y = MatMul(weights, present)
      })");
  Session session;
  const GraphHandle by_hand = session.add("by hand", model);
  const GraphHandle kept = session.add("kept", model, GraphOptions{.variables = {{"kv", "past", "present"}}});
  CHECK(kept.inputs() == std::vector<std::string>{"q"});
  CHECK(kept.outputs() == std::vector<std::string>{"y"});
  Value past = Tensor::zeros(DType::F32, {0, 2});
  session.set_variable("kv", past);
  std::vector<Request> requests;
  const auto token = [](int i) { return Tensor::of<float>({1, 2}, {0.1F * static_cast<float>(i), 1}); };
  for (int i = 0; i < 20; ++i) requests.push_back(kept.submit({token(i)}));
  for (int i = 0; i < 20; ++i) {
    const Outputs outputs = by_hand.run({token(i), past});
    past = outputs[1];
    CHECK(requests[i].get().size() == 1);
    CHECK(first(requests[i].get()) == first(outputs));
  }
  CHECK(session.variable("kv").tensor == past.tensor);
  CHECK(kept.counters().compiles <= 2);
}

TEST_CASE("a variable shares no bytes with its host") {
  Session session;
  const Tensor value = row({1});
  session.set_variable("v", value);
  value.values<float>()[0] = 2;
  session.variable("v").tensor.values<float>()[0] = 3;
  CHECK(floats_in(session.variable("v")) == Floats{1});
}

TEST_CASE("any byte but 0 is true, in an input, a sequence or a variable") {
  std::array<uint8_t, 4> bytes{0, 255, 2, 1};
  const Tensor flags = Tensor::borrow(DType::Bool, {4}, bytes.data());
  const Floats negated{1, 0, 0, 0};
  Session session;
  const Model model = model_of("g (bool[4] x) => (y) { n = Not(x) y = Cast<to = 1>(n) }");
  CHECK(first(session.add("input", model).run({flags})) == negated);

  const Model of_sequence =
      model_of("g (seq(bool[4]) s) => (y) <int64 i = {0}> { x = SequenceAt(s, i) n = Not(x) y = Cast<to = 1>(n) }");
  CHECK(first(session.add("sequence", of_sequence).run({Value(ValueKind::Sequence, {flags})})) == negated);

  const GraphHandle stateful = session.add("variable", model, GraphOptions{.variables = {{"flags", "x"}}});
  session.set_variable("flags", flags);
  CHECK(first(stateful.run({})) == negated);
  CHECK(bytes[1] == 255);
}

}  // namespace
}  // namespace jumar::testing
