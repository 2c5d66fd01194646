#include "runtime/passes/simplify/simplify.hpp"
#include "tests/runtime/passes/simplify/same_results.hpp"

using namespace jumar;
using namespace jumar::testing;

namespace {

/// Whether simplifying removes the Gather of x's elements at `offsets`, which `body` computes. It checks the results.
bool drops_gather(const std::string& body) {
  CAPTURE(body);
  const std::vector<Value> inputs = {wavy({3, 5})};
  const Traced traced(graph_text(R"(g (float[N, T] x) => (y)
      <int64 zero = {0}, int64 one = {1}, int64[1] second = {1}, int64[1] flat = {-1}> {
      sizes = Shape(x)  rows = Gather(sizes, zero)  columns = Gather(sizes, one)
      range = Range(zero, rows, one)  row = Unsqueeze(range, second)  column = Range(zero, columns, one)
      starts = Mul(row, columns) )" +
                                 body + " all = Reshape(x, flat)  y = Gather(all, offsets) }"),
                      inputs);
  const Graph graph = simplify(traced.slice.graph, traced.context);
  check_same_results(traced, graph, inputs);
  return std::ranges::none_of(graph.nodes, [](const Node& node) { return node.as<Gather>() != nullptr; });
}

}  // namespace

TEST_CASE("a gather of every element in order is dropped") {
  CHECK(drops_gather("offsets = Add(starts, column)"));
  CHECK(drops_gather("ahead = Add(column, starts)  t = Transpose(ahead)  offsets = Transpose(t)"));
}

TEST_CASE("a gather in any other order stays") {
  CHECK(!drops_gather("offsets = Add(row, column)"));
  CHECK(!drops_gather("offsets = Identity(starts)"));
  CHECK(!drops_gather("down = Mul(column, rows)  offsets = Add(row, down)"));
  CHECK(!drops_gather("ahead = Add(starts, column)  offsets = Transpose(ahead)"));
  CHECK(!drops_gather("ahead = Add(starts, column)  offsets = Sub(ahead, one)"));
  CHECK(!drops_gather("offsets = Mul(row, column)"));
}
