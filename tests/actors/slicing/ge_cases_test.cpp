#include <catch2/catch_test_macros.hpp>
#include <nlohmann/json.hpp>

#include <jumar/session.hpp>

#include "tests/support/traced.hpp"

// The cases with which Huawei's Graph Engine (GE) tests its slice cutting, in ONNX operators.

using namespace jumar;
using namespace jumar::testing;

namespace {

size_t slices_of(const Model& model, const std::vector<Value>& inputs) {
  Session session;
  return nlohmann::json::parse(session.add("g", model).explain(inputs))["slices"].size();
}

const std::string kChain = "a = Abs(x)\n b = Add(a, a)\n c = Abs(b)\n r = Relu(c)\n";

}  // namespace

TEST_CASE("GE case 21: branches with inferable shapes are one slice") {
  CHECK(slices_of(graph_text(R"(g (float[N] x) => (float[N] y, float[N] z) {
    a = Abs(x)
    b = Add(a, a)
    left = Relu(b)
    right = Relu(b)
    y = Abs(left)
    z = Abs(right) })"),
                  {wavy({3})}) == 1);
}

TEST_CASE("GE case 22: a shape that is computed from data cuts the graph") {
  // GE ends the first slice with the Reshape. Jumar starts the second with it, where it costs nothing.
  const Model model = graph_text("g (int64[N] x) => (int64[?, ?] y) {" + kChain + "s = Reshape(r, r)\n y = Abs(s) }");
  const Traced traced(model, {integers({0, 0})});
  REQUIRE(traced.slice.routing.next.size() == 1);
  CHECK(traced.slice.routing.next[0].inputs.size() == 1);
  CHECK(traced.slice.routing.next[0].region.graph->nodes.size() == 2);
  CHECK(slices_of(model, {integers({0})}) == 2);
}

TEST_CASE("GE case 23: a shape that is a constant or an input does not") {
  CHECK(slices_of(
            graph_text("g (int64[N] x) => (int64[2, ?] y) <int64[2] s = {2, -1}> {" + kChain + "y = Reshape(r, s) }"),
            {integers({1, 2, 3, 4})}) == 1);
  CHECK(slices_of(graph_text("g (int64[N] x) => (int64[?, ?] y) {" + kChain + "y = Reshape(r, x) }"),
                  {integers({2, 1})}) == 1);
}

TEST_CASE("GE case 24: a constant is shared with the second slice, not passed to it") {
  const Model model = graph_text(R"(g (int64[N] x) => (int64[1, 2] y) <int64[2] s = {1, 2}> {
    r = Relu(x)
    first = Reshape(r, r)
    second = Reshape(first, s)
    y = Relu(second) })");
  CHECK(Traced(model, {integers({2, 1})}).slice.routing.next.at(0).inputs.size() == 1);
  CHECK(slices_of(model, {integers({2, 1})}) == 2);
}

TEST_CASE("GE case 25: shapes that depend on values in a row") {
  // GE runs operators of unknown shape inside one slice. A Jumar plan knows all its shapes before it starts, so each
  // computed shape is a cut. ONNX's Transpose has no permutation input, so Expand stands in for it. Here the first
  // Expand changes nothing, so its result is an input and needs no cut.
  CHECK(slices_of(graph_text(R"(g (int64[N] x0, int64[1] x1, int64[M] x2, int64[K] x3, float[1] x4) => (float[?] y) {
    r1 = Reshape(x0, x1)
    t1 = Expand(x2, r1)
    r2 = Reshape(x3, t1)
    y = Expand(x4, r2) })"),
                  {integers({1}), integers({1}), integers({1}), integers({5}), wavy({1})}) == 3);
}

TEST_CASE("GE case 26: a chain of operators whose shapes depend on data") {
  // GE keeps them in one slice. Each ends a slice in Jumar, so that the next is planned for real shapes.
  CHECK(slices_of(graph_text("g (float[N] x) => (int64[2, ?] y) { a = NonZero(x)\n b = NonZero(a)\n c = NonZero(b)\n y "
                             "= NonZero(c) }"),
                  {wavy({4})}) == 4);
}

TEST_CASE("GE case 27: an If with a computed condition starts a slice, which inlines its branch") {
  const Model model = graph_text(R"(g (float[1] x, float[N] data) => (float[N] y) {
    r = Relu(x)
    condition = Cast<to = 9>(r)
    y = If(condition) <then_branch = a () => (float[N] t) { t = Abs(data) }, else_branch = b () => (float[N] e) { e = Neg(data) }> })");
  const std::vector<Value> inputs = {Tensor::of<float>({1}, {1}), wavy({3})};
  CHECK(slices_of(model, inputs) == 2);
  const Traced first(model, inputs);
  const Traced second(first.slice.routing.next.at(0).region, {Tensor::zeros(DType::Bool, {1}), wavy({3})});
  CHECK(primitives(second.slice.graph) == "Neg");
}
