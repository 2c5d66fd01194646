#include <catch2/catch_test_macros.hpp>

#include <jumar/session.hpp>

#include "tests/support/traced.hpp"

using namespace jumar;
using namespace jumar::testing;

namespace {

Tensor count(int64_t value) { return Tensor::of<int64_t>({}, {value}); }

}  // namespace

TEST_CASE("a loop with stable shapes is one launch of one plan, for any trip count") {
  Session session;
  const GraphHandle graph = session.add("g", graph_text(R"(g (int64 n, float[N] x) => (float[N] y, float[?, N] rows) {
    y, rows = Loop(n, , x) <body = b (int64 i, bool go, float[N] sum) => (bool more, float[N] next, float[N] row) {
      more = Identity(go)
      next = Add(sum, x)
      row = Neg(sum) }> })"));
  const Outputs three = graph.run({count(3), Tensor::of<float>({2}, {1, 2})});
  CHECK(three[0].tensor == Tensor::of<float>({2}, {4, 8}));
  CHECK(three[1].tensor == Tensor::of<float>({3, 2}, {-1, -2, -2, -4, -3, -6}));
  const Outputs none = graph.run({count(0), Tensor::of<float>({3}, {1, 2, 3})});
  CHECK(none[0].tensor == Tensor::of<float>({3}, {1, 2, 3}));
  CHECK(none[1].tensor.shape() == Dims{0, 3});
  CHECK(graph.counters().compiles == 1);
  CHECK(graph.counters().launches == 2);
}

TEST_CASE("a loop whose state grows compiles a bounded number of slices") {
  Session session;
  const GraphHandle graph =
      session.add("g", graph_text(R"(g (int64 n, int64[1] seed) => (int64[?] y, int64[?] sums) <int64[1] one = {1}> {
    all, sums = Loop(n, , seed) <body = b (int64 i, bool go, int64[?] list) => (bool more, int64[?] longer, int64 sum) {
      more = Identity(go)
      item = Reshape(i, one)
      longer = Concat<axis = 0>(list, item)
      sum = ReduceSum<keepdims = 0>(longer) }>
    y = Neg(all) })"));
  const Outputs outputs = graph.run({count(3), integers({7})});
  CHECK(outputs[0].tensor == integers({-7, 0, -1, -2}));
  CHECK(outputs[1].tensor == integers({7, 8, 10}));
  const uint64_t compiles = graph.counters().compiles;
  CHECK(graph.run({count(200), integers({7})})[1].tensor.integer_at(199) == 7 + 199 * 100);
  CHECK(graph.counters().compiles <= compiles + 2);
  CHECK(graph.run({count(0), integers({7})})[1].tensor.shape() == Dims{0});
}

TEST_CASE("short trips whose shapes change run in pairs, for any trip count") {
  Session session;
  const GraphHandle graph = session.add("g", graph_text(R"(g (int64 n, int64[1] seed) => (int64[?] all, int64[?] tops) {
    all, tops = Loop(n, , seed) <body = b (int64 i, bool go, int64[?] list) => (bool more, int64[?] longer, int64 top) {
      more = Identity(go)
      top = ReduceMax<keepdims = 0>(list)
      kept = ReduceMax(list)
      item = Add(kept, i)
      longer = Concat<axis = 0>(list, item) }> })"));
  Dims all = {1};
  for (int64_t trips = 1; trips <= 24; ++trips) {
    const Dims tops = all;
    all.push_back(all.back() + trips - 1);
    const uint64_t launches = graph.counters().launches;
    const Outputs outputs = graph.run({count(trips), integers({1})});
    CHECK(outputs[0].tensor == Tensor::of({trips + 1}, all));
    CHECK(outputs[1].tensor == Tensor::of({trips}, tops));
    CHECK(graph.counters().launches - launches <= trips / 2 + 3);
  }
}

TEST_CASE("a while loop may branch on data and stack its rows") {
  Session session;
  const GraphHandle graph = session.add("g", graph_text(R"(g (int64 start) => (int64 last, int64[?] path)
      <int64 one = {1}, int64 two = {2}, int64 three = {3}> {
    first = Greater(start, one)
    last, path = Loop(, first, start) <body = b (int64 i, bool go, int64 n) => (bool more, int64 next, int64 row) {
      rest = Mod(n, two)
      odd = Equal(rest, one)
      next = If(odd) <then_branch = t () => (int64 up) { triple = Mul(n, three)
                                                         up = Add(triple, one) },
                      else_branch = e () => (int64 down) { down = Div(n, two) }>
      more = Greater(next, one)
      row = Identity(next) }> })"));
  CHECK(graph.run({count(6)})[1].tensor == integers({3, 10, 5, 16, 8, 4, 2, 1}));
  const uint64_t compiles = graph.counters().compiles;
  CHECK(graph.run({count(27)})[1].tensor.size() == 111);
  CHECK(graph.counters().compiles <= compiles + 2);
}

TEST_CASE("a Scan may have shapes that depend on data inside its body") {
  Session session;
  const GraphHandle graph =
      session.add("g", graph_text(R"(g (int64 zero, float[2, 3] x) => (int64 total, int64[3] counts) {
    total, counts = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_directions = [1],
                                   body = b (int64 sum, float[2] column) => (int64 next, int64 found) {
      where = NonZero(column)
      found = Size(where)
      next = Add(sum, found) }> })"));
  const Outputs outputs = graph.run({count(0), Tensor::of<float>({2, 3}, {1, 0, 0, 1, 1, 0})});
  CHECK(outputs[0].tensor == count(3));
  CHECK(outputs[1].tensor == integers({0, 1, 2}));
}

TEST_CASE("nested loops read values from every enclosing graph") {
  Session session;
  const GraphHandle graph = session.add("g", graph_text(R"(g (int64 n, int64 zero) => (int64 y) {
    y = Loop(n, , zero) <body = outer (int64 i, bool go, int64 a) => (bool more, int64 b) {
      more = Identity(go)
      b = Loop(i, , a) <body = inner (int64 j, bool go2, int64 c) => (bool more2, int64 d) {
        more2 = Identity(go2)
        d = Add(c, n) }> }> })"));
  CHECK(graph.run({count(5), count(0)})[0].tensor == count(50));
}
