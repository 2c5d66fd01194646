#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/runtime/passes/fuse/fusing.hpp"

using namespace jumar;
using namespace jumar::ops;
using namespace jumar::testing;

namespace {

Var exp(Var x) { return unary(UnaryOp::Exp, x); }
Var sqrt(Var x) { return unary(UnaryOp::Sqrt, x); }
Var sum(Var x, const Dims& axes, bool keep = true) { return reduce(ReduceOp::Sum, x, axes, keep); }

Var standardized(Var x, const Dims& axes) {
  const Var centred = x - mean(x, axes);
  return centred / sqrt(mean(centred * centred, axes) + 1e-5);
}

bool declines(const Fusing& graph, const std::string& words) {
  return std::ranges::any_of(graph.fused.report.declined,
                             [&](const auto& entry) { return entry.reason.find(words) != std::string::npos; });
}

}  // namespace

TEST_CASE_METHOD(Fusing, "softmax over any axis is one kernel, which serves every size") {
  const int axis = GENERATE(0, 1, 2);
  const Shape shape = {symbols.add("a", 8), symbols.add("b", 128), symbols.add("c", 128)};
  finish({softmax(input(shape) * 0.125 + input({shape[0], 1, shape[2]}), axis)});
  CHECK(kernels() == "Fused");
  for (const Dims& sizes : {Dims{2, 3, 5}, {1, 1, 1}, {2, 0, 3}, {3, 40, 70}, {1, 2, 40000}, {1500, 2, 19}})
    CHECK(change(sizes) == kNoDifference);
}

TEST_CASE_METHOD(Fusing, "a fused quantisation saturates, and treats NaN and infinity, as its steps do") {
  const DType dtype = GENERATE(DType::U8, DType::I8);
  const Shape shape = {symbols.add("rows", 5), symbols.add("columns", 300)};
  const Var ratios = input(shape) / input(shape);  // some divisors are zero
  finish({quantize(ratios, scalar_like(ratios, 0.03125), scalar(builder, dtype, 3), dtype)});
  CHECK(kernels() == "Fused");
  for (const Dims& sizes : {Dims{5, 300}, {1, 50}, {2, 9000}}) CHECK(change(sizes, 0) == kNoDifference);
}

TEST_CASE_METHOD(Fusing, "a shuffle of channels into pixels writes lines of any length") {
  const int64_t factor = GENERATE(2, 3, 5, 8);
  const Size width = symbols.add("width", 20);
  const Var phases = input({2, width, factor, factor, 7});
  finish({transpose(phases + 1.0, {4, 0, 2, 1, 3})});
  for (const int64_t size : {3, 8, 17, 50}) CHECK(change({size}, 0) == kNoDifference);
}

TEST_CASE_METHOD(Fusing, "a normalisation is one kernel however it is spelled") {
  const Size rows = symbols.add("rows", 64);
  const Var x = input({rows, 8, 6, 10});
  const Var residual = x + input(x.shape());
  SECTION("as the composite, beside the sum that it reads") {
    finish({normalize(residual, input({10}), input({10}), {}), residual});
  }
  SECTION("from the mean of squares") {
    const Var centre = mean(residual, {2, 3});
    finish({(residual - centre) / sqrt(mean(residual * residual, {2, 3}) - centre * centre + 1e-5), centre});
  }
  SECTION("in groups, through reshapes") {
    finish({reshape(standardized(reshape(residual, {rows, 2, 240}), {2}), x.shape()) * input({8, 1, 1})});
  }
  SECTION("over channels, between transposes") {
    finish({transpose(standardized(transpose(residual, {0, 2, 3, 1}), {3}), {0, 3, 1, 2})});
  }
  SECTION("over the batch") { finish({standardized(residual, {0, 2, 3})}); }
  CHECK(kernels() == "Fused");
  for (const int64_t size : {0, 1, 3, 90}) CHECK(change({size}, 1e-4) == kNoDifference);
}

TEST_CASE_METHOD(Fusing, "a size that algebra cannot prove positive hinders no fusion") {
  const Size frames = floor_div(symbols.add("samples", 32000), 5) - 1;
  const Var channels_first = transpose(input({symbols.add("batch", 1), frames, 48}), {0, 2, 1});
  finish({transpose(unary(UnaryOp::Gelu, standardized(channels_first, {2}) * input({48, 1})), {0, 2, 1})});
  CHECK(kernels() == "Fused");
  for (const Dims& sizes : {Dims{5, 2}, {10, 1}, {9000, 2}}) CHECK(change(sizes, 1e-4) == kNoDifference);
}

TEST_CASE_METHOD(Fusing, "producers write straight into a concat") {
  const Size rows = symbols.add("rows", 1000);
  finish({concat({exp(input({rows, 4})) + 1, -input({rows, 8}) * 2, sqrt(input({rows, 1}))}, 1)});
  REQUIRE(kernels() == "Fused*3");
  const std::vector<LoopNest>& groups = fused.graph.nodes[0].as<Fused>()->program->groups;
  CHECK(to_string(groups[0]).starts_with("for [s0] [4]\n"));
  CHECK(to_string(groups[1]).starts_with("for [s0] [8]\n"));
  CHECK(to_string(groups[2]).starts_with("for [s0]\n"));
  for (const int64_t size : {0, 1, 37, 20000}) CHECK(change({size}) == kNoDifference);
}

TEST_CASE_METHOD(Fusing, "slices, concats and pads fuse with what reads them") {
  const Size length = symbols.add("length", 512);
  const Var x = input({4, length, 16});
  SECTION("rotary embedding") {
    const Var turned = concat({-slice(x, 2, 8, 8), slice(x, 2, 0, 8)}, 2);
    finish({x * input({length, 16}) + turned * input({length, 16})});
    CHECK(kernels() == "Fused");
  }
  SECTION("slices of a computed value") {
    const Var y = exp(x);
    finish({slice(y, 2, 0, 8, 2) * slice(y, 2, 1, 8, 2)});
    CHECK(kernels() == "Fused");
  }
  SECTION("a pad") {
    finish({exp(pad(-x, {0, 1, 0}, {0, 2, 0}, scalar_like(x, 1)))});
    CHECK(kernels() == "Fused*3");
  }
  SECTION("gathers") {
    const Var table = input({40, 16});
    finish({standardized(gather(table, input({4, length}, DType::I64)) + x, {2})});
    CHECK(kernels() == "Fused");
  }
  for (const int64_t size : {0, 1, 77}) CHECK(change({size}) == kNoDifference);
}

TEST_CASE_METHOD(Fusing, "siblings share one pass over their input") {
  const Var x = input({300, 200});
  finish({sum(x, {1}), reduce(ReduceOp::Max, x, {1}), exp(x)});
  CHECK(kernels() == "Fused");
  CHECK(change() == kNoDifference);
}

TEST_CASE_METHOD(Fusing, "fusion keeps each cast's rounding and each integer's wrap") {
  const Var x = input({1000});
  const Var halves = cast(x / 3, DType::F16);
  const Var bytes = cast(x * 30, DType::I8);
  finish({cast(halves * halves + halves, DType::F32) - x, cast(bytes * bytes / (bytes + 100), DType::I64)});
  CHECK(kernels() == "Fused");
  CHECK(change({}, 0) == kNoDifference);
}

TEST_CASE_METHOD(Fusing, "a declined fusion has its reason") {
  const Var x = input({200, 200});
  SECTION("a cycle") {
    const Var y = exp(x);
    finish({y + matmul(y, x)});
    CHECK(kernels() == "Exp MatMul Add");
    CHECK(declines(*this, "cycle"));
  }
  SECTION("reductions over different axes") {
    finish({sum(sum(x, {0}), {1})});
    CHECK(declines(*this, "different axes"));
  }
  SECTION("work that a broadcast would repeat") {
    finish({exp(x) * input({50, 1, 1})});
    CHECK(kernels() == "Exp Mul");
    CHECK(declines(*this, "more work"));
  }
  SECTION("a small table whose repeats would leave vectors mostly empty") {
    finish({input({5000, 64}) * reshape(broadcast_to(input({32, 1}), {32, 2}), {64})});
    CHECK(kernels() == "View Mul");
    CHECK(declines(*this, "more work"));
  }
  SECTION("a gather's table") {
    finish({gather(exp(x), input({5}, DType::I64))});
    CHECK(declines(*this, "gathers"));
  }
}

TEST_CASE_METHOD(Fusing, "a long chain becomes few kernels of bounded size") {
  Var x = input({64});
  for (int i = 0; i < 300; ++i) x = unary(UnaryOp::Abs, x - 0.5);
  finish({x});
  CHECK(fused.graph.nodes.size() <= 8);
  CHECK(declines(*this, "limit"));
  CHECK(change({}, 0) == kNoDifference);
}
