#include <catch2/generators/catch_generators.hpp>

#include "fixtures.hpp"

namespace jumar::testing {
namespace {

/// Runs `requests` on a graph that is compiled whole and on a sliced one. Only the second may compile anything then.
void check_compiled_ahead(const Model& model, const std::vector<Inputs>& requests, const std::string& device,
                          const GraphOptions& options = {.slicing = false}) {
  Session session({.devices = {device}});
  const GraphHandle whole = session.add("whole", model, options);
  const GraphHandle sliced = session.add("sliced", model);
  sliced.compile();
  const GraphCounters ahead = whole.counters();
  CHECK(ahead.launches == 0);
  for (const Inputs& inputs : requests) CHECK(whole.run(inputs).at(0).tensor == sliced.run(inputs).at(0).tensor);
  CAPTURE(whole.counters().misses);
  CHECK(whole.counters().compiles == ahead.compiles);
  CHECK(whole.counters().guard_misses == 0);
  CHECK(sliced.counters().compiles > 1);
}

TEST_CASE("with slicing off or with gears, what follows NonZero is compiled ahead, for every size") {
  const Model model = model_of(R"(
      g (float[N] x, float[N, 2] rows) => (float[M, 2] y) <int64[1] first = {0}, float[2, 2] w = {1, 2, 3, 4}> {
        where = NonZero(x)
        index = Squeeze(where, first)
        kept = Gather(rows, index)
        product = MatMul(kept, w)
        columns = ReduceSum(product, first)
        again = NonZero(product)
        count = Cast<to = 1>(again)
        total = ReduceSum(count)
        scaled = Mul(product, columns)
        y = Add(scaled, total)
      })");
  std::vector<Inputs> requests;
  const std::string device = GENERATE("sim", "sim:910b2");
  for (const Floats& x : {Floats{1, 0, 1}, {0, 0, 0}, {0, 1, 0}, {1, 1, 1}}) {
    if (x == Floats(3) && device != "sim") continue;  // an NPU refuses a product over no rows
    requests.push_back({row(x), Tensor::of<float>({3, 2}, {1, 2, 3, 4, 5, 6})});
  }
  const GraphOptions geared{.gears = {{"three", {{"x", {3}}, {"rows", {3, 2}}}}}};
  check_compiled_ahead(model, requests, device, GENERATE(true, false) ? geared : GraphOptions{.slicing = false});
}

TEST_CASE("both branches of an If that data decides are compiled ahead") {
  const Model model = model_of(R"(g (float[N] x) => (float[M] y) <float zero = {0}> {
      sum = ReduceSum<keepdims = 0>(x)
      positive = Greater(sum, zero)
      y = If(positive) <then_branch = a () => (float[M] twice) { twice = Concat<axis = 0>(x, x) },
                        else_branch = b () => (float[M] negated) { negated = Neg(x) }> })");
  check_compiled_ahead(model, {{row({1, 2})}, {row({-1, -2, -3})}}, GENERATE("sim", "sim:910b2"));
}

TEST_CASE("sizes that are computed from data, or come as an input, are compiled ahead as symbols") {
  const Model model = model_of(R"(g (float[N] x, int64[1] skip) => (float[M] y) {
      peak = ArgMax(x)
      y = Slice(x, skip, peak) })");
  const Tensor one = Tensor::of<int64_t>({1}, {1});
  check_compiled_ahead(model, {{row({1, 2, 3, 9, 4}), one}, {row({1, 2, 9, 3}), one}}, GENERATE("sim", "sim:910b2"));
}

TEST_CASE("a Loop whose shapes change is compiled ahead") {
  check_compiled_ahead(model_named("grow"), {{scalar(5), row({1, 2})}, {scalar(2), row({1, 2, 3})}},
                       GENERATE("sim", "sim:910b2"));
}

TEST_CASE("load puts the weights of later slices on the device, and a wrong guess is no error") {
  Session session;
  const Model model = model_of(R"(g (float[N] x) => (int64[A, 5] y) <int64[2] shape = {-1, 5}> {
      where = NonZero(x)
      y = Reshape(where, shape) })");
  CHECK(session.add("odd", model, GraphOptions{.slicing = false}).run({row(Floats(5, 1))})[0].tensor.size() == 5);
  session.remove("odd");

  const GraphHandle graph = session.add("g", model_named("sliced"), GraphOptions{.slicing = false});
  graph.load();
  CHECK(graph.summary().variants.size() > 1);
  CHECK(session.devices()[0].loaded_plans == std::ssize(graph.summary().variants));
}

}  // namespace
}  // namespace jumar::testing
