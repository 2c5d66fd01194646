#include <catch2/catch_test_macros.hpp>

#include "tests/support/traced.hpp"

using namespace jumar;
using namespace jumar::testing;

TEST_CASE("shape arithmetic leaves no task, and a batch of one is not special") {
  const Traced traced(graph_text(R"(g (float[B, L, 8] x) => (float[B, L, 2, 4] y) {
    shape = Shape(x)
    first = Constant<value_ints = [0, 1]>()
    tail = Constant<value_ints = [2, -1]>()
    head = Gather(shape, first)
    target = Concat<axis = 0>(head, tail)
    split = Reshape(x, target)
    y = Relu(split) })"),
                      {wavy({1, 1, 8})});
  CHECK(primitives(traced.slice.graph) == "Relu");
  CHECK(traced.slice.routing.next.empty());
  CHECK(traced.serves({wavy({4, 7, 8})}));
  CHECK_FALSE(traced.serves({wavy({4, 7, 9})}));
}

TEST_CASE("a broadcast between two symbols is guarded") {
  const Model model = graph_text("g (float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }");
  const Traced equal(model, {wavy({3}), wavy({3})});
  std::string miss;
  CHECK(equal.serves({wavy({5}), wavy({5})}));
  CHECK_FALSE(equal.serves({wavy({5}), wavy({1})}, &miss));
  CHECK(miss == "N == M does not hold");

  const Traced stretched(model, {wavy({3}), wavy({1})});
  CHECK(stretched.serves({wavy({1}), wavy({1})}));
  CHECK_FALSE(stretched.serves({wavy({3}), wavy({3})}));
}

TEST_CASE("sizes of one name may still differ") {
  const Model model = graph_text("g (float[N] a, float[N] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }");
  CHECK_FALSE(Traced(model, {wavy({3}), wavy({3})}).serves({wavy({3}), wavy({4})}));
  CHECK(Traced(model, {wavy({3}), wavy({4})}).serves({wavy({2}), wavy({2})}));
}

TEST_CASE("an input becomes symbols only where it decides a shape") {
  const Traced traced(graph_text(R"(g (float[N] x, int64[2] shape, int64[2] data) => (float[?, ?] y, int64[2] z) {
    y = Reshape(x, shape)
    z = Neg(data) })"),
                      {wavy({6}), integers({2, 3}), integers({2, 3})});
  CHECK(traced.slice.inputs[1].elements.size() == 2);
  CHECK(traced.slice.inputs[2].elements.empty());
  CHECK(traced.serves({wavy({20}), integers({4, 5}), integers({0, 0})}));
  CHECK_FALSE(traced.serves({wavy({20}), integers({4, 6}), integers({0, 0})}));
  CHECK_FALSE(traced.serves({wavy({20}), integers({-1, 5}), integers({0, 0})}));
}

TEST_CASE("sizes that pass through floats stay symbolic while that is exact") {
  auto scaled_by = [](const std::string& factor) {
    return graph_text(R"(g (float[N] x) => (float[?] y) {
      shape = Shape(x)
      real = Cast<to = 1>(shape)
      factor = Constant<value_float = )" +
                      factor + R"(>()
      scaled = Mul(real, factor)
      whole = Cast<to = 7>(scaled)
      y = ConstantOfShape(whole) })");
  };
  const Traced exact(scaled_by("1.5"), {wavy({5})});
  REQUIRE(exact.slice.routing.next.empty());
  CHECK(exact.slice.graph.type(exact.slice.graph.outputs[0]).shape[0].evaluate(Dims{7}) == 10);
  CHECK_FALSE(exact.serves({Tensor(DType::F32, {1 << 24}, nullptr)}));
  CHECK(Traced(scaled_by("0.7"), {wavy({10})}).slice.routing.next.size() == 1);
}

TEST_CASE("an If that shapes decide is inlined under a guard") {
  const Traced traced(graph_text(R"(g (float[N] x) => (float[N] y) {
    size = Size(x)
    limit = Constant<value_int = 4>()
    short = Less(size, limit)
    y = If(short) <then_branch = a () => (float[N] t) { t = Relu(x) }, else_branch = b () => (float[N] e) { e = Neg(x) }> })"),
                      {wavy({2})});
  CHECK(primitives(traced.slice.graph) == "Relu");
  CHECK(traced.serves({wavy({3})}));
  CHECK_FALSE(traced.serves({wavy({4})}));
}

TEST_CASE("work that waits on different data becomes independent regions") {
  const Traced traced(graph_text(R"(g (float[N] a, float[N] b) => (int64[1, ?] y, int64[1, ?] z, float[N] w) {
    i = NonZero(a)
    j = NonZero(b)
    y = Neg(i)
    z = Abs(j)
    w = Add(a, b) })"),
                      {wavy({3}), wavy({3})});
  const Routing& routing = traced.slice.routing;
  REQUIRE(routing.next.size() == 2);
  CHECK(routing.results.size() == 1);
  CHECK(routing.next[0].outputs == std::vector{0});
  CHECK(routing.next[1].outputs == std::vector{1});
  CHECK(routing.next[0].reason == "the shape of 'i' depends on data");
}

TEST_CASE("what a cut hands on does not grow with the nodes behind it") {
  const auto handed_on = [](int cuts) {
    std::string chain = "g (float[N] v0, bool[N] keep) => (y) {\n";
    for (int i = 0; i < cuts; ++i) {
      chain += "v" + std::to_string(i + 1) + " = Compress(v" + std::to_string(i) + ", keep)\n";
    }
    const std::vector<Value> inputs = {wavy({2}), Tensor::zeros(DType::Bool, {2})};
    const Traced first(graph_text(chain + "y = Neg(v" + std::to_string(cuts) + ") }"), inputs);
    const Traced second(first.slice.routing.next.at(0).region, inputs);
    return second.slice.routing.next.at(0).region.graph->nodes.size();
  };
  CHECK(handed_on(4000) == handed_on(1000));
}

TEST_CASE("compiling ahead leaves a node that needs an input's values for later") {
  const Traced traced(
      graph_text("g (float[6] x, int64[2] shape) => (float[?, ?] y) { r = Relu(x)\n y = Reshape(r, shape) }"),
      {Tensor(DType::F32, {6}, nullptr), Tensor(DType::I64, {2}, nullptr)});
  CHECK(primitives(traced.slice.graph) == "Relu");
  CHECK(traced.slice.routing.next.size() == 1);
}

TEST_CASE("folding is bounded") {
  std::string doubling = "g (float[1] x) => (float[?] y) { v0 = Constant<value_floats = [1.0, 2.0]>()\n";
  for (int i = 0; i < 32; ++i) {
    const std::string from = "v" + std::to_string(i);
    doubling += "v" + std::to_string(i + 1) + " = Concat<axis = 0>(" + from + ", " + from + ")\n";
  }
  const Traced traced(graph_text(doubling + "y = Add(v32, x) }"), {wavy({1})});
  for (const GraphValue& value : traced.slice.graph.values) {
    if (value.constant) CHECK(element_count(value.constant->shape()) <= 1 << 28);
  }
}
