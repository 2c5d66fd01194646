#include <catch2/generators/catch_generators_range.hpp>

#include "tests/hal/ascend/standin/machine.hpp"
#include "tests/support/device_memory_cases.hpp"

namespace jumar::testing {
namespace {

TEST_CASE("variables and device tensors work on a card") {
  const size_t index = GENERATE(range(size_t{0}, kDeviceMemoryCases.size()));
  CAPTURE(index);
  const size_t before = standin::living_objects();
  {
    Session session({.devices = {"ascend"}});
    kDeviceMemoryCases[index](session);
  }
  CHECK(standin::living_objects() == before);
}

TEST_CASE("requests and their operands meet on one of two cards") {
  Session session({.devices = {"ascend:all"}});
  check_requests_follow_their_memory(session);
}

TEST_CASE("a growing cache allocates nothing on the card for each token") {
  Session session({.devices = {"ascend"}});
  const GraphHandle graph = session.add("g", decoder(), GraphOptions{.variables = {{"kv", "past", "present", 128}}});
  session.set_variable("kv", Tensor::zeros(DType::F32, {1, 2, 0, 8}));
  graph.run({wavy({1, 2, 64, 8}, 0), index_of(0)});
  const int before = standin::calls_of("aclrtMalloc");
  for (int token = 0; token < 20; ++token) graph.run({wavy({1, 2, 1, 8}, token), index_of(0)});
  CHECK(standin::calls_of("aclrtMalloc") == before);
}

TEST_CASE("a graph with a variable is captured, though the variable's address changes") {
  Session session({.devices = {"ascend"}});
  const GraphHandle graph =
      session.add("g", model_named("accumulate"), GraphOptions{.variables = {{"sum", "before", "after"}}});
  session.set_variable("sum", row({0}));
  const int before = standin::calls_of("aclmdlRIExecuteAsync");
  for (const float digit : {1.F, 2.F, 3.F, 4.F}) graph.run({row({digit})});
  CHECK(first(graph.run({row({5})})) == Floats{-12345});
  CHECK(standin::calls_of("aclmdlRIExecuteAsync") == before + 3);
}

TEST_CASE("a fault on the card loses its variables, and says so") {
  Session session({.devices = {"ascend"}});
  const GraphHandle graph =
      session.add("g", model_named("accumulate"), GraphOptions{.variables = {{"sum", "before", "after"}}});
  session.set_variable("sum", row({1}));
  graph.run({row({2})});  // Otherwise the fault would strike a first-use check.
  standin::inject("task", 507015);
  CHECK(contains(failure_of([&] { graph.run({row({2})}); }), "the variable 'sum' was lost"));
  session.set_variable("sum", row({3}));
  CHECK(first(graph.run({row({2})})) == Floats{-32});
}

}  // namespace
}  // namespace jumar::testing
