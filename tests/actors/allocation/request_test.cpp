#include <catch2/generators/catch_generators.hpp>

#include "tests/actors/session/fixtures.hpp"
#include "tests/support/allocation_counter.hpp"

namespace jumar::testing {
namespace {

constexpr int kRequests = 100;

/// The allocations of each of many requests, on all threads. The caller's own arguments are made beforehand.
double allocations_per_run(const GraphHandle& graph, const Inputs& inputs, const RunOptions& options) {
  int allocated = 0;
  for (int round = 0; round < 2; ++round) {  // the first warms up
    std::vector<Inputs> all_inputs(kRequests, inputs);
    std::vector<RunOptions> all_options(kRequests, options);
    const int before = allocations;
    for (int i = 0; i < kRequests; ++i) graph.run(std::move(all_inputs[i]), std::move(all_options[i]));
    allocated = allocations - before;
  }
  return static_cast<double>(allocated) / kRequests;
}

TEST_CASE("in the steady state a request allocates only the outputs that its caller did not bring") {
  Session session({.threads = 1});
  const GraphHandle graph = session.add("g", model_named(GENERATE("relu", "branches")));
  const Tensor x = row({1, -2, 3, -4});
  const Inputs inputs = GENERATE(true, false) ? Inputs{x} : Inputs{{"x", x}};
  CHECK(allocations_per_run(graph, inputs, {}) == 2);  // a shape and its elements
  CHECK(allocations_per_run(graph, inputs, {.into = {x.clone()}}) == 0);
  CHECK(allocations_per_run(graph, inputs, {.into = {x.clone()}, .stream = session.create_stream()}) == 0);
}

}  // namespace
}  // namespace jumar::testing
