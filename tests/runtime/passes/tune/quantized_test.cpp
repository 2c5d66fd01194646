#include <catch2/catch_test_macros.hpp>

#include "hal/cpu/simd/instruction_sets.hpp"
#include "runtime/ir/blocked_weights.hpp"
#include "tests/runtime/passes/tune/comparison.hpp"

// The kernels of quantised models against the plain ones.

namespace jumar::test {
namespace {

DType random_byte_type(Comparison& test) { return test.between(0, 1) ? DType::U8 : DType::I8; }

double lowest_of(DType bytes) { return bytes == DType::I8 ? -128 : 0; }

Var quantize(Var x, double step, double zero, DType bytes) {
  return ops::quantize(x, ops::scalar_like(x, step), ops::scalar(*x.builder, bytes, lowest_of(bytes) + zero), bytes);
}

Var dequantize(Var x, double scale, double zero) {
  return ops::dequantize(x, ops::scalar(*x.builder, DType::F32, scale),
                         ops::scalar_like(x, lowest_of(x.dtype()) + zero), DType::F32);
}

/// A matmul, or a convolution of any kind of groups, with the channels along axis 1.
Var random_integer_product(Comparison& test) {
  const DType x_type = random_byte_type(test);
  const DType w_type = random_byte_type(test);
  const int64_t kind = test.between(0, 2);
  const int64_t depth = kind == 0   ? test.one_of({1, 6, 64, 4700})
                        : kind == 1 ? test.one_of({1, 3, 8, 13})
                                    : test.one_of({1, 1, 4});
  const int64_t groups = kind == 2 ? test.one_of({3, 16, 21}) : test.one_of({1, 1, 2});
  const int64_t columns = groups * (kind == 2 ? depth : test.one_of({2, 9, 16, 70}));
  const bool has_zeros = test.between(0, 3) != 0;
  const Var x_zero = has_zeros ? test.input({}, x_type) : Var();
  const Var w_zero = has_zeros ? test.weights(test.between(0, 2) == 0 ? Dims{} : Dims{columns}, w_type) : Var();
  if (kind == 0) {
    return ops::matmul(test.input({test.between(1, 15), depth}, x_type), test.weights({depth, columns}, w_type), x_zero,
                       w_zero);
  }
  const RandomWindow made = random_window(test, test.between(1, 2), groups * depth);
  return ops::conv(test.input(made.input, x_type), test.weights(with_kernel({columns, depth}, made.kernel), w_type),
                   {made.window, groups}, made.after, x_zero, w_zero);
}

int64_t products_in(const Comparison::Result& result) {
  return result.count("direct") + result.count("matmul") + result.count("depthwise");
}

TEST_CASE("integer products are exact") {
  for (unsigned seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const auto result = test.run({random_integer_product(test)});
    CHECK(result.error == 0);
    CHECK(products_in(result) == 1);
  }
}

TEST_CASE("requantising, with an addition or an activation between, is a product's tail") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    Var y = random_integer_product(test);
    Dims per_channel(y.rank(), 1);
    per_channel[1] = y.dim(1).value();
    if (test.between(0, 1)) y = y + test.weights(per_channel, DType::I32);
    // With powers of two, ties are common and the order of the steps changes nothing. Others may move a near tie.
    const bool exact = seed % 3 != 0;
    y = ops::cast(y, DType::F32) * 0x1p-10;
    const int64_t bias = test.between(0, 2);
    if (bias == 1) y = y + test.weights(per_channel);
    if (bias == 2) y = y + ops::cast(test.weights(per_channel, DType::I8), DType::F32) * 0x1p-7;
    if (test.between(0, 1))
      y = dequantize(quantize(y, exact ? 0.5 : 0.3, 99, random_byte_type(test)), 0.25, seed % 4 == 0 ? 101 : 99);
    const int64_t residual = test.between(0, 2);
    if (residual == 1) y = y + test.input(y.shape());
    if (residual == 2) y = dequantize(channels_last_input(test, y.shape(), random_byte_type(test)), 0.125, 77) + y;
    const int64_t activation = test.between(0, 3);
    if (activation == 3) y = y * clip(y * 0.25 + 0.5, 0, 1);
    if (activation == 1) y = clip(y, -3, 20);
    if (activation == 2) y = ops::select(ops::binary(BinaryOp::Less, y, 0.0), y * 0.3, y);
    const auto result =
        test.run({quantize(y, exact ? 0.5 : 0.37, exact ? 31 : 131, exact ? random_byte_type(test) : DType::U8)});
    CHECK(result.error <= (exact ? 0 : 1.0 / 100));
    CHECK(products_in(result) == 1);
    CHECK(result.count("Round") == 0);
  }
}

TEST_CASE("depthwise convolutions by signed bytes are exact, with and without dot products") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t channels = test.one_of({2, 16, 24, 70, 150});
    const RandomWindow made = random_window(test, 2, channels);
    const Var x = test.input(made.input, random_byte_type(test));
    const Var w = test.weights(with_kernel({channels, 1}, made.kernel), DType::I8);
    const Var sums =
        ops::conv(x, w, {made.window, channels}, made.after, test.input({}, x.dtype()), ops::scalar_like(w, 0));
    const Var y = seed % 2 == 0 ? sums : quantize(ops::cast(sums, DType::F32) * 0x1p-9, 0.5, 120, DType::U8);
    const auto result = test.run({y});
    CHECK(result.error == 0);
    const bool by_dots = hal::cpu::instruction_set().byte_dots && made.kernel[0] > 1;
    CHECK(result.count("depthwise by dot products") == (by_dots ? 1 : 0));
  }
}

TEST_CASE("shallow products of many rows are exact, at any width and with any tail") {
  for (unsigned seed = 0; seed < 48; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t columns = test.one_of({5, 16, 24, 40, 60, 64, 72, 96});
    const int64_t taps = seed % 4 == 0 ? 3 : 1;
    const int64_t depth = taps > 1 ? 3 : test.one_of({4, 18});
    const Var x = channels_last_input(test, {1, depth, 11, test.between(9, 19)}, random_byte_type(test));
    const Var w = test.weights({columns, depth, taps, taps}, DType::I8);
    Var y = ops::conv(x, w, {{{1, 1}, {1, 1}, {taps / 2, taps / 2}}}, {taps / 2, taps / 2}, test.input({}, x.dtype()),
                      ops::scalar_like(w, 0));
    y = y + test.weights({columns, 1, 1}, DType::I32);
    if (seed % 3 > 0) y = quantize(ops::cast(y, DType::F32) * 0x1p-10, 0.5, 120, random_byte_type(test));
    if (seed % 3 > 1) {
      const Var residual = dequantize(channels_last_input(test, y.shape(), DType::U8), 0.125, 77);
      const Var sum = dequantize(y, 0.25, seed % 5 == 0 ? 101 : 120) + residual;
      y = quantize(seed % 2 == 0 ? clip(sum, -3.3, 20.2) : sum, 0.5, 31, random_byte_type(test));
    }
    CHECK(test.run({y}).error == 0);
  }
}

TEST_CASE("taps that lie wholly in the padding count as the input's zero point") {
  for (const DType type : {DType::U8, DType::I8}) {
    for (const double zero : {0, 3, 128}) {
      CAPTURE(zero);
      Comparison test;
      const Var x = channels_last_input(test, {1, 72, 5, 13}, type);
      const Var w = test.weights({70, 72, 3, 3}, DType::I8);
      const Var y = ops::conv(x, w, {{{1, 1}, {1, 1}, {2, 1}}}, {1, 1}, ops::scalar_like(x, lowest_of(type) + zero),
                              ops::scalar_like(w, zero == 3 ? 0 : 5));
      CHECK(test.run({y}).error == 0);
    }
  }
}

TEST_CASE("a residual is read as bytes") {
  Comparison test;
  const Var sums = ops::matmul(test.input({9, 20}, DType::U8), test.weights({20, 40}, DType::I8));
  const Var residual = dequantize(test.input({9, 40}, DType::U8), 0.5, 3);
  const auto result = test.run({quantize(ops::cast(sums, DType::F32) * 0x1p-10 + residual, 2, 100, DType::U8)});
  CHECK(result.error == 0);
  CHECK(result.tasks == std::vector<std::string>{"matmul"});
}

TEST_CASE("a maximum of dequantised bytes is taken of the bytes") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const RandomWindow made = random_window(test, test.between(1, 2), test.one_of({5, 64, 300}));
    const Var x = channels_last_input(test, made.input, random_byte_type(test));
    const Pool pool{Pool::Kind::Max, made.kernel, made.window, made.after};
    const auto result = test.run({ops::pool(x, pool), ops::pool(dequantize(x, seed % 5 == 0 ? -0.3 : 0.3, 7), pool)});
    CHECK(result.error == 0);
    CHECK(result.count("channels-last pool") > 0);
  }
}

TEST_CASE("weights of a few bits give what their floats do") {
  for (unsigned seed = 0; seed < 96; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t block = test.one_of({16, 32, 256});
    const DType packed = seed % 3 == 0 ? DType::U2 : seed % 3 == 1 ? DType::U4 : DType::U8;
    BlockedWeights weights{block * test.one_of({1, 3, 5}), test.one_of({1, 40, 64, 150}), block, packed};
    auto table = [&](DType dtype, int64_t each) { return Constant::of(test.random(dtype, {weights.columns, each})); };
    weights.numbers = table(DType::U8, weights.depth * bits_of(packed) / 8);
    weights.scales = table(DType::F32, weights.blocks());
    if (seed % 4 == 1) weights.zero_points = table(DType::U8, weights.zero_point_bytes());
    if (seed % 4 == 2) weights.zero_points = table(DType::F32, weights.blocks());
    Var x = test.input({test.one_of({1, 1, 2, 30, block == 16 ? 200 : 7}), weights.depth});
    weights.may_round_input = seed >= 48;
    if (weights.may_round_input) {  // inputs that rounding leaves as they are, with another scale in each block
      const Var blocks = ops::reshape(x, {x.dim(0), weights.blocks(), block});
      const Var step = ops::reduce(ReduceOp::Max, ops::unary(UnaryOp::Abs, blocks), {2}) / 127.0;
      x = ops::reshape(ops::unary(UnaryOp::Round, blocks / step) * step, x.shape());
    }
    if (seed % 8 == 0) {  // sums overflow if they meet the input's scale before the weights'
      x = x * 1e38;
      weights.scales = (x.builder->constant(weights.scales) * 1e-8).constant();
    }
    const Var w =
        x.builder->constant(Constant::derived(digest_text("w"), DType::F32, {weights.depth, weights.columns}, weights));
    const auto result = test.run({random_tail(test, ops::matmul(x, w), 1)});
    CHECK(result.error < kRounding);
    CHECK(result.tasks.back() == (weights.may_round_input ? "rounded matmul" : "blocked matmul"));
    CHECK((weights.may_round_input || seed % 8 == 0 || result.tasks.size() == 1));
  }
}

}  // namespace
}  // namespace jumar::test
