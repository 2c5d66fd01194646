#include "runtime/ir/pattern.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "hal/cpu/kernel.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/passes/epilogue/epilogue.hpp"

// The pattern library, and the epilogue finder that is built on it.

namespace jumar::pattern {
namespace {

struct Fixture {
  Symbols symbols;
  ConstantStore constants;
  Builder builder{{symbols, constants, hal::cpu::run_once}, std::make_shared<std::vector<Origin>>()};
  Var a = builder.input({DType::F32, {3, 4}});
  Var b = builder.input({DType::F32, {3, 4}});

  Var product_of(Var x) { return ops::matmul(x, builder.constant(Tensor::zeros(DType::F32, {4, 4}))); }
  Var row() { return builder.constant(Tensor::zeros(DType::F32, {4})); }
};

TEST_CASE_METHOD(Fixture, "a part that appears twice matches one value, in either operand order") {
  const Pattern x = any();
  const Pattern silu = x * unary(UnaryOp::Sigmoid, x);
  const std::optional<Match> found = match(silu, ops::unary(UnaryOp::Sigmoid, a) * a);
  REQUIRE(found);
  CHECK((*found)[x].id == a.id);
  CHECK(found->computed().size() == 2);
  CHECK_FALSE(match(silu, ops::unary(UnaryOp::Sigmoid, a) * b));
  CHECK_FALSE(match(x - number(), 2.0 - a));
}

TEST_CASE_METHOD(Fixture, "a failed condition makes the search try other orders and alternatives") {
  const Pattern x = any();
  const Pattern factor = number();
  const Pattern sum = either({x * factor, x}) + any();
  const Var y = a * 2.0 + b;
  CHECK(match(sum, y)->number(factor, 1) == 2);
  const std::optional<Match> found = match(sum, y, [&](const Match& way) { return way[x].id == b.id; });
  REQUIRE(found);
  CHECK_FALSE((*found)[factor]);
  CHECK_FALSE(match(sum, y, [](const Match&) { return false; }));
}

TEST_CASE_METHOD(Fixture, "numbers match exactly or within float32's rounding, and never as NaN") {
  CHECK(match(about(0.1), ops::scalar_like(a, 0.1)));
  CHECK_FALSE(match(number(0.1), ops::scalar_like(a, 0.1)));
  CHECK_FALSE(match(about(0.1), ops::scalar_like(a, 0.10001)));
  CHECK_FALSE(match(number(), ops::scalar_like(a, NAN)));
  CHECK_FALSE(match(number(), row()));
}

TEST_CASE_METHOD(Fixture, "an epilogue takes a bias, a residual and an activation of several primitives") {
  const Var sum = b + (product_of(a) + row());
  const Var gate = ops::binary(BinaryOp::Min, ops::binary(BinaryOp::Max, sum * 0.25 + 0.5, 0.0), 1.0);
  const Graph graph = builder.finish(std::vector{gate * sum});
  const EpilogueFinder finder(graph);
  Epilogue epilogue = finder.after(0, -1);
  CHECK_FALSE(epilogue.take_per_channel(BinaryOp::Mul));
  CHECK(epilogue.take_per_channel(BinaryOp::Add).constant());
  CHECK(epilogue.take_residual().id == graph.inputs[1]);
  CHECK(epilogue.take_activation() == Activation{.scale = 0.25, .shift = 0.5, .low = 0, .high = 1, .gated = true});
  CHECK(epilogue.nodes().size() == graph.nodes.size());
}

TEST_CASE_METHOD(Fixture, "an epilogue stops at a value that something else reads") {
  const Var biased = product_of(a) + row();
  const Graph graph = builder.finish(std::vector{ops::unary(UnaryOp::Relu, biased), biased});
  const EpilogueFinder finder(graph);
  Epilogue epilogue = finder.after(0, -1);
  CHECK(epilogue.take_per_channel(BinaryOp::Add));
  CHECK_FALSE(epilogue.take_activation());
}

TEST_CASE_METHOD(Fixture, "the sum of two products goes to only one of them") {
  const Graph graph = builder.finish(std::vector{product_of(a) + product_of(b)});
  EpilogueFinder finder(graph);
  Epilogue later = finder.after(1, -1);
  REQUIRE(later.take_residual());
  finder.claim(later);
  CHECK_FALSE(finder.after(0, -1).take_residual());
}

}  // namespace
}  // namespace jumar::pattern
