#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "tests/runtime/passes/tune/comparison.hpp"

// Each tuned kernel against the plain one, on every SIMD target and several numbers of threads.

namespace jumar::test {
namespace {

constexpr double kWinogradRounding = 2e-5;
constexpr double kBf16Rounding = 2e-2;

TEST_CASE("matmuls by a constant agree with the plain kernel") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t depth = test.one_of({1, 3, 16, 67, 1300});
    const int64_t columns = test.one_of({1, 7, 16, 24, 48, 80, 133, 256});
    const Var x = test.input({test.one_of({1, 2, 5, 7, 13, 49, depth < 100 ? 300 : 20}), depth});
    const bool bf16 = seed % 3 == 0;
    const auto result = test.run({random_tail(test, ops::matmul(x, test.weights({depth, columns})), 1)}, {bf16});
    CHECK(result.error < (bf16 ? kBf16Rounding : kRounding));
    CHECK(result.count("matmul") == 1);
  }
}

TEST_CASE("convolutions of any window, rank and groups agree with the plain kernel") {
  for (unsigned seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t groups = test.one_of({1, 1, 1, 2, 3});
    const int64_t depth = test.one_of({1, 3, 8, 17});
    const RandomWindow made = random_window(test, test.one_of({1, 2, 2, 3}), groups * depth);
    const Var x = test.input(made.input);
    const Dims shape = with_kernel({groups * test.one_of({2, 5, 16, 40}), depth}, made.kernel);
    const Var w = seed % 5 == 0 ? test.input(shape_of(shape)) : test.weights(shape);
    const bool bf16 = seed % 4 == 0;
    const auto result = test.run({random_tail(test, ops::conv(x, w, {made.window, groups}, made.after), 1)}, {bf16});
    CHECK(result.error < (bf16 ? kBf16Rounding : kRounding));
    CHECK(result.count("direct") + result.count("matmul") == 1);
  }
}

TEST_CASE("shallow matmuls of many rows agree with the plain kernel, at any width") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t depth = test.one_of({1, 16, 45});
    const Var w = test.weights({depth, test.one_of({5, 16, 24, 40, 60, 64, 72, 96})});
    const Var y = ops::matmul(test.input({test.between(48, 200), depth}), w);
    CHECK(test.run({random_tail(test, y, 1)}).error < kRounding);
  }
}

TEST_CASE("large matmuls are cut into chunks that cover them") {
  for (const Dims& sizes : {Dims{100, 768, 1100}, Dims{1000, 200, 450}, Dims{30, 48, 2000}}) {
    CAPTURE(sizes[0]);
    Comparison test;
    const Var y = ops::matmul(test.input({sizes[0], sizes[2]}), test.weights({sizes[2], sizes[1]}));
    CHECK(test.run({ops::unary(UnaryOp::Gelu, y + test.input(y.shape()))}).error < kRounding);
  }
}

TEST_CASE("a convolution deeper than one pass adds its passes up") {
  Comparison test;
  const Var y = conv(test.input({1, 200, 9, 9}), test.weights({70, 200, 3, 3}), 1, 2);
  CHECK(test.run({ops::unary(UnaryOp::Relu, y + test.weights({70, 1, 1}) + test.input(y.shape()))}).error < kRounding);
}

TEST_CASE("taps that lie wholly in the padding add nothing") {
  for (const int64_t dilation : {5, 12}) {
    Comparison test;
    const auto result =
        test.run({conv(test.input({1, 20, 7, 7}), test.weights({70, 20, 3, 3}), dilation, 1, 1, dilation)});
    CHECK(result.error < kRounding);
  }
}

TEST_CASE("depthwise convolutions, and those of thin groups, agree with the plain kernel") {
  for (unsigned seed = 0; seed < 140; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t width = seed < 80 ? 1 : test.one_of({2, 4, 8, 16});
    const int64_t groups = width == 1 ? test.one_of({2, 16, 24, 67}) : test.one_of({2, 5});
    const int64_t channels = groups * width;
    const RandomWindow made = random_window(test, test.between(1, 2), channels);
    const Var x = channels_last_input(test, made.input);
    const Var y =
        ops::conv(x, test.weights(with_kernel({channels, width}, made.kernel)), {made.window, groups}, made.after);
    const auto result = test.run({random_tail(test, y, 1)});
    CHECK(result.error < kRounding);
    CHECK(result.count("depthwise") == 1);
  }
}

TEST_CASE("square depthwise windows agree with the plain kernel, at any border and with any groups") {
  for (unsigned seed = 0; seed < 90; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t width = seed % 3 == 0 ? test.one_of({2, 4, 8, 16}) : 1;
    const int64_t groups = width == 1 ? test.one_of({3, 16, 41}) : 3;
    const int64_t taps = width == 1 ? test.one_of({3, 5, 7}) : 3;
    const int64_t stride = test.between(1, 2);
    const auto pads = [&] { return Shape{test.between(0, taps - 1), test.between(0, taps / 2)}; };
    const Var x = test.input({test.between(1, 2), groups * width, taps + test.between(0, 5),
                              taps + stride * test.one_of({4, 6, 7, 13, 16})});
    const Var w = test.weights({groups * width, width, taps, taps});
    const Var y = ops::conv(x, w, {{{stride, stride}, {1, 1}, pads()}, groups}, pads());
    CHECK(test.run({random_tail(test, y, 1)}).error < kRounding);
  }
}

TEST_CASE("dilated depthwise windows agree with the plain kernel") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t channels = test.one_of({3, 16, 41});
    const int64_t taps = test.one_of({3, 5});
    const auto pads = [&] { return Shape{test.between(0, taps - 1), test.between(0, taps - 1)}; };
    const Var x = test.input({1, channels, 2 * taps, 2 * taps + test.one_of({0, 6, 7, 16})});
    const Var y = ops::conv(x, test.weights({channels, 1, taps, taps}), {{{1, 1}, {2, 2}, pads()}, channels}, pads());
    CHECK(test.run({random_tail(test, y, 1)}).error < kRounding);
  }
}

TEST_CASE("threads share out the channels of a depthwise convolution with few pixels") {
  for (const int64_t width : {1, 8}) {
    Comparison test;
    const Var y = conv(test.input({1, 1000, 5, 7}), test.weights({1000, width, 3, 3}), 1, 1, 1000 / width);
    CHECK(test.run({ops::unary(UnaryOp::Tanh, y + test.input(y.shape()))}).error < 4 * kRounding);
  }
}

TEST_CASE("a large expansion is computed inside its depthwise convolution") {
  for (unsigned seed = 0; seed < 10; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t channels = test.one_of({96, 100});
    Var y = conv(test.input({2, 5, 43, 33}), test.weights({channels, 5, 1, 1}));
    if (seed % 2 == 0) y = y + test.weights({channels, 1, 1});
    y = seed % 3 == 0 ? clip(y, 0, 6) : y * ops::unary(UnaryOp::Sigmoid, y);
    const int64_t taps = test.one_of({3, 5});
    const Var w = test.weights({channels, 1, taps, taps});
    if (seed < 4) {
      y = conv(y, w, taps / 2, 1 + seed / 2, channels);
    } else {
      y = conv(y, w, test.between(0, 3), test.one_of({1, 2, 4}), channels, test.between(1, 2));
    }
    const auto result = test.run({random_tail(test, y, 1)});
    CHECK(result.error < kRounding);
    CHECK(result.count("depthwise") == 1);
    CHECK(result.count("matmul") == 0);
  }
}

TEST_CASE("transposed convolutions agree with the plain kernel") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    RandomWindow made = random_window(test, test.between(1, 3), 6);
    int convolutions = 1;
    for (size_t axis = 0; axis < made.kernel.size(); ++axis) {
      const int64_t stride = made.window.strides[axis];
      made.kernel[axis] = made.kernel[axis] * stride + test.between(0, stride - 1);
      if (made.kernel[axis] % stride != 0) convolutions *= 2;
      made.window.dilations[axis] = 1;
      made.after[axis] = made.after[axis] - test.between(0, 1);
    }
    const Var x = test.input(made.input);
    const Var y = ops::conv(x, test.weights(with_kernel({6, 5}, made.kernel)), {made.window, 1, true}, made.after);
    const auto result = test.run({random_tail(test, y, 1)});
    CHECK(result.error < kRounding);
    CHECK(result.count("direct") + result.count("matmul") == convolutions);
  }
}

TEST_CASE("an infinite weight of a transposed convolution makes no NaN at the border") {
  for (const bool is_constant : {true, false}) {
    CAPTURE(is_constant);
    Comparison test;
    const Var x = test.input({1, 16, 9, 9});
    const Var given = test.input({16, 16, 4, 4});
    test.data(1)[0] = INFINITY;
    const Var w = is_constant ? x.builder->constant(test.inputs()[1]) : given;
    const Window window{{2, 2}, {1, 1}, {0, 0}};
    CHECK(test.run({ops::conv(x, w, {window, 1, true}, {0, 0})}).error < kRounding);
  }
}

TEST_CASE("Winograd's algorithm stays within its tolerance") {
  struct Case {
    Dims input;
    Dims weights;
    int64_t pad;
    int64_t dilation = 1;
  };
  const std::vector<Case> cases = {{{1, 32, 37, 35}, {48, 32, 3, 3}, 1}, {{2, 96, 7, 8}, {96, 96, 3, 3}, 1},
                                   {{1, 48, 14, 15}, {80, 48, 3, 3}, 0}, {{1, 32, 16, 23}, {32, 32, 3, 3}, 2, 2},
                                   {{1, 128, 7, 7}, {48, 128, 3, 3}, 1}, {{1, 32, 13, 12}, {32, 32, 5, 5}, 2},
                                   {{1, 64, 9, 17}, {64, 64, 1, 7}, 0},  {{1, 64, 18, 9}, {64, 64, 7, 1}, 1},
                                   {{2, 64, 301}, {64, 64, 3}, 1},       {{1, 32, 500}, {32, 32, 5}, 12, 6},
                                   {{1, 64, 203}, {48, 64, 7}, 9, 3}};
  for (unsigned index = 0; index < cases.size(); ++index) {
    CAPTURE(index);
    const Case& given = cases[index];
    Comparison test(index);
    const Var y = conv(test.input(shape_of(given.input)), test.weights(given.weights), given.pad, 1, 1, given.dilation);
    const auto result = test.run({random_tail(test, y, 1)});
    CHECK(result.error < kWinogradRounding);
    CHECK(result.count("winograd") == 1);
  }
}

TEST_CASE("NaN and infinity reach the same outputs as in the plain kernels") {
  for (const float special : {NAN, INFINITY, -INFINITY}) {
    CAPTURE(special);
    Comparison test;
    const Var x = test.input({1, 32, 16, 16});
    test.data(0)[5 * 256 + 7 * 16 + 4] = special;
    const Window window{{2, 2}, {1, 1}, {1, 1}};
    const auto result = test.run(
        {ops::unary(UnaryOp::Relu, conv(x, test.weights({32, 32, 3, 3}), 1)),
         clip(conv(x, test.weights({20, 32, 1, 1})), 0, 6), clip(conv(x, test.weights({32, 1, 3, 3}), 1, 1, 32), 0, 6),
         clip(conv(x, test.weights({32, 4, 3, 3}), 1, 1, 8), 0, 6),
         ops::pool(ops::move_axis(x, -1, 1), {Pool::Kind::Max, {3, 3}, window, {1, 1}}),
         ops::pool(x, {Pool::Kind::Max, {3, 3}, window, {1, 1}}),
         ops::pool(x, {Pool::Kind::Mean, {3, 3}, window, {1, 1}}), ops::attention(x, x, x, {}, 0.25F)});
    CHECK(result.error < kRounding);
    CHECK(result.count("winograd") == 1);
  }
}

TEST_CASE("pools agree with the plain kernel") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const RandomWindow made = random_window(test, test.between(1, 3), test.one_of({8, 19, 70}));
    const Pool pool{static_cast<Pool::Kind>(seed % 3), made.kernel, made.window, made.after};
    const Var x = test.input(made.input);
    const Var channels_last = channels_last_input(test, made.input);
    const auto result = test.run({ops::pool(x, pool, seed % 2 == 0), ops::pool(channels_last, pool, seed % 2 == 0)});
    CHECK(result.error < kRounding);
    const int stages = made.kernel.size() == 3 ? 2 : 1;
    CHECK(result.count("planar pool") == stages);
    CHECK(result.count("channels-last pool") == stages);
  }
}

TEST_CASE("products of two activations read transposes and broadcasts in place") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t rows = test.one_of({1, 5, 30});
    const int64_t depth = test.one_of({0, 1, 9, 32, 600});
    const int64_t columns = test.one_of({1, 16, 21, 200});
    const Var a = test.input({2, test.one_of({1, 3}), rows, depth});
    const Shape batch = seed % 3 == 0 ? Shape{} : Shape{test.one_of({1, 2}), 3};
    auto matrices = [&](int64_t height, int64_t width) {
      Shape shape = batch;
      shape.insert(shape.end(), {height, width});
      return test.input(shape);
    };
    const Var b = seed % 2 == 0 ? matrices(depth, columns) : ops::swap_axes(matrices(columns, depth), -1, -2);
    const auto result = test.run({ops::matmul(a, b)});
    CHECK(result.error < kRounding);
    CHECK(result.tasks == std::vector<std::string>{"strided matmul"});
  }
}

TEST_CASE("attention agrees with its expansion") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t queries = test.one_of({1, 7, 60});
    const int64_t keys = test.one_of({0, 1, 16, 37, 130});
    const int64_t depth = test.one_of({3, 32});
    const int64_t heads = test.one_of({1, 3});
    const int64_t key_heads = test.one_of({1, heads});
    const Var q = test.input({2, heads, queries, depth});
    const Var k = test.input({2, key_heads, keys, depth});
    const Var v = test.input({2, key_heads, keys, test.one_of({5, 32})});
    const Var mask =
        seed % 2 == 0 ? Var() : test.input({2, 1, test.one_of({1, queries}), test.one_of({1, keys, keys})});
    if (mask) std::fill_n(test.data(3).begin(), std::min<size_t>(test.data(3).size(), keys + keys / 2), -INFINITY);
    const bool bf16 = seed % 5 == 0;
    const auto result = test.run({ops::attention(q, k, v, mask, 0.7F, seed % 4 == 1)}, {bf16});
    CHECK(result.error < (bf16 ? kBf16Rounding : kRounding));
    CHECK(result.count("blocked attention") == 1);
  }
}

TEST_CASE("bare primitives run on oneDNN, and never on a reference implementation") {
  if (!JUMAR_TESTS_ONEDNN) SKIP("this build has no oneDNN");
  for (const DType dtype : {DType::F32, DType::F16}) {
    Comparison test;
    const Var x = test.input({2, 32, 20, 20}, dtype);
    auto weights = [&](const Dims& shape) { return test.weights(shape, dtype); };
    const auto result =
        test.run_untuned({conv(x, weights({24, 32, 3, 3}), 1), conv(x, weights({16, 16, 3, 3}), 2, 2, 2, 2),
                          conv(x, weights({64, 1, 5, 5}), 2, 1, 32), conv(x, weights({32, 8, 3, 3}), 1, 2, 1, 1, true),
                          ops::matmul(x, weights({20, 48})), ops::matmul(x, weights({1, 32, 20, 16}))});
    CHECK(result.error < (dtype == DType::F32 ? kRounding : 2e-3));
    for (const std::string& task : result.tasks) {
      CAPTURE(task);
      CHECK((task.starts_with("oneDNN") && task.find("ref") == std::string::npos));
    }
  }
}

}  // namespace
}  // namespace jumar::test
