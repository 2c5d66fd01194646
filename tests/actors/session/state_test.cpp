#include <catch2/generators/catch_generators.hpp>
#include <jumar/simulation.hpp>

#include "fixtures.hpp"

namespace jumar::testing {
namespace {

const GraphOptions kAccumulates{.variables = {{"v", "before", "after"}}};

TEST_CASE("states are independent, and can be copied, reset and dropped") {
  Session session({.devices = {GENERATE("sim", "sim:910b2")}});
  const GraphHandle graph = session.add("g", model_named("accumulate"), kAccumulates);
  const auto append_digit = [&](State state, float digit) {
    return -first(graph.run({row({digit})}, {.state = state}))[0];
  };
  session.set_variable("v", row({9}));
  const State one = session.create_state({{"v", row({1})}});
  const State two = session.create_state({{"v", row({2})}});
  CHECK(append_digit(one, 3) == 13);
  CHECK(append_digit(two, 4) == 24);
  CHECK(append_digit({}, 5) == 95);

  graph.submit({row({6})}, {.state = one});
  const State copy = session.copy_state(one);  // after the request above
  CHECK(append_digit(copy, 7) == 1367);
  CHECK(floats_in(session.variable("v", one)) == Floats{136});

  session.reset_state(copy);
  CHECK(append_digit(copy, 0) == 10);
  session.set_variable("v", row({8}), two);
  CHECK(append_digit(two, 0) == 80);

  const Request last = graph.submit({row({1})}, {.state = two});
  session.drop_state(two);
  CHECK(first(last.get()) == Floats{-801});
  CHECK(code_of([&] { append_digit(two, 0); }) == "not_found");
  CHECK(code_of([&] { session.copy_state(two); }) == "not_found");
  CHECK(code_of([&] { session.drop_state({}); }) == "invalid_argument");
  CHECK(contains(failure_of([&] { append_digit(session.create_state(), 0); }), "'v' has no value"));
}

TEST_CASE("a cache that grows in place is not spoilt by a copy of its state") {
  Session session({.devices = {GENERATE("sim", "sim:910b2")}});
  const GraphHandle graph =
      session.add("g", model_named("append"), GraphOptions{.variables = {{"kv", "past", "present", 64}}});
  const auto append = [&](State state, float value) {
    return graph.run({Tensor::of({2, 1, 8}, Floats(16, value))}, {.state = state})[0].tensor.number_at(0) / 16;
  };
  const State original = session.create_state({{"kv", Tensor::zeros(DType::F32, {2, 1, 8})}});
  CHECK(append(original, 1) == 1);
  const State copy = session.copy_state(original);
  CHECK(append(original, 10) == 11);
  CHECK(append(copy, 100) == 101);
  CHECK(append(original, 10) == 21);
  CHECK(append(copy, 100) == 201);
  session.reset_state(original);
  CHECK(append(original, 5) == 5);
}

TEST_CASE("requests on different states share a batch if the model's rows are independent") {
  const bool grows = GENERATE(false, true);
  const Model model = grows ? model_of(R"(g (float[N, 1] x, float[N, P] before) => (float[N] y, float[N, T] after)
                                <int64[1] axis = {1}> {
                                after = Concat<axis = 1>(before, x)  y = ReduceSum<keepdims = 0>(after, axis) })")
                            : model_of(R"(g (float[N, 1] x, float[N, 1] before) => (float[N, 1] y, float[N, 1] after) {
                                after = Add(before, x)  y = Abs(after) })");
  Simulation simulation(GENERATE(0, 1, 2));
  Session& session = simulation.session();
  GraphOptions options = kAccumulates;
  options.max_in_flight = 1;
  options.max_batch = 8;
  const GraphHandle graph = session.add("g", model, options);
  const auto cell = [](float value) { return Tensor::of<float>({1, 1}, {value}); };
  graph.load(Inputs{Tensor::zeros(DType::F32, {2, 1})});

  std::vector<State> states;
  for (int i = 0; i < 6; ++i) states.push_back(session.create_state({{"v", cell(100.0F * i)}}));
  simulation.inject({Fault::Kind::KernelHangs});
  std::vector<Request> requests;
  for (int round = 0; round < 3; ++round) {
    for (const State state : states) requests.push_back(graph.submit({cell(1)}, {.state = state}));
  }
  simulation.settle();
  simulation.clear_faults();
  for (size_t i = 0; i < requests.size(); ++i) {
    const size_t expected = 100 * (i % 6) + 1 + i / 6;
    CHECK(first(requests[i].get())[0] == static_cast<float>(expected));
  }
  // A cache that grows in place would have to be copied whole into each batch.
  CHECK((graph.counters().batched > 0) == !grows);
  requests.clear();
  simulation.finish();
}

}  // namespace
}  // namespace jumar::testing
