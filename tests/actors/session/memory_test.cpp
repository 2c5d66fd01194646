#include <catch2/generators/catch_generators_range.hpp>
#include <jumar/simulation.hpp>

#include "tests/support/device_memory_cases.hpp"

namespace jumar::testing {
namespace {

TEST_CASE("variables and device tensors work alike on the host and on an NPU") {
  const std::string device = GENERATE("sim", "sim:910b2");
  const bool strict = GENERATE(false, true);
  const size_t index = GENERATE(range(size_t{0}, kDeviceMemoryCases.size()));
  CAPTURE(device, strict, index);
  Session session({.devices = {device}, .strict = strict});
  kDeviceMemoryCases[index](session);
}

TEST_CASE("a request goes where its operands are, and they follow one that is sent elsewhere") {
  Session session({.devices = {"sim:910b2", "sim:910b2"}, .strict = true});
  check_requests_follow_their_memory(session);
}

TEST_CASE("an NPU's tensors serve a request on the host's device too") {
  Session session({.devices = {"sim:910b2", "sim"}});
  const Model model = model_of("g (float[N] x, int64[2] shape) => (float[A, B] y) { y = Reshape(x, shape) }");
  const Tensor shape = session.allocate_on_device(DType::I64, {2});
  copy_tensor(Tensor::of<int64_t>({2}, {2, 1}), shape);
  CHECK(session.add("g", model).run({row({1, 2}), shape}, {.device = 1})[0].tensor ==
        Tensor::of<float>({2, 1}, {1, 2}));
}

TEST_CASE("a variable counts against the device's budget, and grows without room to spare if it must") {
  Session session({.devices = {GENERATE("sim", "sim:910b2")}, .device_memory = 1 << 20});
  CHECK(contains(failure_of([&] { session.set_variable("v", Tensor::zeros(DType::F32, {1 << 19})); }),
                 "resource_exhausted: the variable 'v'"));
  Decoding decoding(session, wavy({1, 2, 2, 8}, 0), 1 << 20);
  for (int token = 0; token < 3; ++token) decoding.step();
}

TEST_CASE("two variables that get one output grow apart") {
  Session session;
  const Model model = model_of("g (float[1] x, float[P] a) => (float[T] b) { b = Concat<axis = 0>(a, x) }");
  const auto add = [&](const char* id, std::vector<VariableBinding> variables) {
    return session.add(id, model, GraphOptions{.variables = std::move(variables)});
  };
  session.set_variable("left", row({1}));
  const GraphHandle left = add("left", {{"left", "a", "b", 8}});
  left.run({row({2})});
  add("both", {{"left", "a", "b", 8}, {"right", "", "b"}}).run({row({3})});
  left.run({row({4})});
  add("right", {{"right", "a", "b", 8}}).run({row({5})});
  CHECK(floats_in(session.variable("left")) == Floats{1, 2, 3, 4});
  CHECK(floats_in(session.variable("right")) == Floats{1, 2, 3, 5});
}

TEST_CASE("a cache that grows in place is as it was after a request is cancelled, at any moment") {
  Simulation simulation(GENERATE(range(0, 12)), {.devices = {GENERATE("sim", "sim:910b2")}});
  Decoding decoding(simulation.session(), wavy({2, 2, 1, 8}, 0), 0);
  for (int round = 0; round < 6; ++round) {
    const Tensor x = wavy({2, 2, 1, 8}, 70 + round);
    const Request request = decoding.kept.submit({x, index_of(0)});
    for (uint64_t jobs = simulation.random(40); jobs > 0; --jobs) simulation.step();
    request.cancel();
    if (code_of([&] { request.get(); }) == "ok")
      decoding.past = decoding.by_hand.run({x, index_of(0), decoding.past})[1];
    CHECK(is_close(simulation.session().variable("kv"), decoding.past));
    decoding.step();
  }
  simulation.finish();
  CHECK(simulation.bytes_in_use() == 0);
}

TEST_CASE("what an NPU held is reported lost after a reset, until it is set again") {
  Simulation simulation(GENERATE(range(0, 5)), {.devices = {"sim:910b2"}});
  Session& session = simulation.session();
  const GraphHandle graph =
      session.add("g", model_named("accumulate"), GraphOptions{.variables = {{"sum", "before", "after"}}});
  const Tensor buffer = session.allocate_on_device(DType::F32, {1});
  session.set_variable("sum", row({1}));
  simulation.inject({Fault::Kind::DeviceLost});
  for (int attempt = 0; attempt < 2; ++attempt) {
    const std::string failure = failure_of([&] { graph.run({row({2})}); });
    CHECK((failure.starts_with("device_fault") && contains(failure, "the variable 'sum' was lost")));
  }
  CHECK(code_of([&] { session.variable("sum"); }) == "device_fault");
  session.set_variable("sum", row({3}));
  CHECK(contains(failure_of([&] { graph.run({buffer}); }), "'x' was lost"));
  CHECK(contains(failure_of([&] { graph.run({row({9})}, {.into = {buffer}}); }), "was lost"));
  CHECK(first(graph.run({row({2})})) == Floats{-32});
  CHECK(session.devices()[0].resets == 1);
  simulation.finish();
}

TEST_CASE("once its device is given up, a variable can be set on another") {
  Simulation simulation(0, {.devices = {"sim:910b2", "sim:910b2"}});
  Session& session = simulation.session();
  const GraphHandle relu = session.add("relu", model_named("relu"));
  simulation.inject({.kind = Fault::Kind::DeviceLost, .times = -1});
  while (session.devices()[0].available) CHECK(code_of([&] { relu.run({row({1})}, {.device = 0}); }) != "ok");
  simulation.clear_faults();
  session.set_variable("sum", row({3}));
  const GraphOptions options{.variables = {{"sum", "before", "after"}}};
  CHECK(first(session.add("g", model_named("accumulate"), options).run({row({2})})) == Floats{-32});
  simulation.finish();
}

TEST_CASE("the disk cache keeps plans for operands on the host and on the device apart") {
  const Folder folder;
  for (const uint64_t compiles : {1, 0}) {
    Session session({.devices = {"sim:910b2"}, .cache_dir = folder.root()});
    Decoding decoding(session, Tensor::zeros(DType::F32, {2, 2, 0, 8}), 4);
    for (int token = 0; token < 3; ++token) decoding.step();
    CHECK(std::min<uint64_t>(decoding.kept.counters().compiles, 1) == compiles);
    CHECK(decoding.kept.counters().moved_bytes == 0);
  }
}

TEST_CASE("device tensors and variables pass through the host to another node") {
  Simulation simulation(0, {.devices = {"sim:910b2"}, .nodes = {"a"}});
  Session& session = simulation.session();
  const Tensor x = session.allocate_on_device(DType::F32, {2});
  const Tensor y = session.allocate_on_device(DType::F32, {2});
  const Tensor got = row({1, 2});
  copy_tensor(got, x);
  session.add("g", model_named("double")).run({x}, {.into = {y}});
  copy_tensor(y, got);
  CHECK(floats_in(got) == Floats{2, 4});
  simulation.finish();
}

TEST_CASE("results that the caller keeps do not count against the device's memory") {
  Session session({.device_memory = 4 << 20});
  const GraphHandle graph = session.add("g", model_named("relu"));
  const Floats mebibyte(1 << 18, 2);
  std::vector<Outputs> kept;
  for (int i = 0; i < 16; ++i) kept.push_back(graph.run({row(mebibyte)}));
  for (const Outputs& outputs : kept) CHECK((first(outputs) == mebibyte));
}

}  // namespace
}  // namespace jumar::testing
