#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "hal/cpu/matmul/paired_product.hpp"
#include "tests/runtime/passes/tune/comparison.hpp"

// The paired product mixes operands that a plain sum keeps apart. Each case holds on a CPU without it too.

namespace jumar::test {
namespace {

constexpr int64_t kRows = 29;
constexpr int64_t kDepth = 301;
constexpr int64_t kColumns = 200;

bool chose_well(const Comparison::Result& result) {
  return result.count("matmul, paired") + result.count("direct, paired") == (hal::cpu::paired_multiply() ? 1 : 0);
}

using Change = std::function<float(float value, int64_t row, int64_t column)>;

void change(std::span<float> matrix, int64_t columns, const Change& how) {
  for (int64_t i = 0; i < std::ssize(matrix); ++i) matrix[i] = how(matrix[i], i / columns, i % columns);
}

float same(float value, int64_t /*row*/, int64_t /*column*/) { return value; }

/// The error of a matmul of changed random operands, in whichever row or column it is largest against that one's size.
double worst_error(const Change& of_input, const Change& of_weights, bool by_columns, double magnified = 1) {
  Comparison test;
  const Var x = test.input({kRows, kDepth});
  change(test.data(0), kDepth, of_input);
  const Tensor w = test.random(DType::F32, {kDepth, kColumns});
  change(w.values<float>(), kColumns, of_weights);
  const Var y = ops::matmul(x, x.builder->constant(w)) * magnified;
  std::vector<Var> lines;
  for (int64_t i = 0; i < (by_columns ? kColumns : kRows); ++i) lines.push_back(ops::slice(y, by_columns, i, 1));
  const auto result = test.run(lines);
  CHECK(chose_well(result));
  return result.error;
}

TEST_CASE("paired matmuls and convolutions agree with the plain kernel") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Comparison test(seed);
    const int64_t depth = test.one_of({200, 383, 768, 1601});
    const int64_t columns = test.one_of({256, 263, 304});
    const Var y = seed % 3 == 0
                      ? conv(test.input({1, depth / 8, 21, 20}), test.weights({columns, depth / 8, 3, 3}), seed % 2, 2)
                      : ops::matmul(test.input({test.between(13, 35), depth}), test.weights({depth, columns}));
    const auto result = test.run({random_tail(test, y, 1)});
    CHECK(result.error < kRounding);
    CHECK(chose_well(result));
  }
}

TEST_CASE("each row and column is accurate, whatever the size of the others") {
  auto sized = [](float value, int64_t index) { return std::ldexp(value, static_cast<int>(index * 7 % 100) - 9); };
  CHECK(worst_error([&](float x, int64_t row, int64_t) { return sized(x, row); }, same, false) < kRounding);
  CHECK(worst_error(same, [&](float w, int64_t, int64_t column) { return sized(w, column); }, true) < kRounding);
}

TEST_CASE("columns of the smallest weights stay accurate") {
  for (const float size : {1e-37F, 1e-38F}) {
    auto tiny = [=](float w, int64_t, int64_t) { return w * size; };
    CHECK(worst_error(same, tiny, true, 1 / size) < kRounding);
  }
}

TEST_CASE("operands of one sign, and outliers, stay accurate") {
  CHECK(worst_error([](float x, int64_t, int64_t) { return std::abs(x); }, same, false) < kRounding);
  CHECK(worst_error([](float x, int64_t row, int64_t k) { return k == row ? 1e4F * x : x; }, same, false) < kRounding);
}

TEST_CASE("large inputs with small weights do not drown the others") {
  auto large = [](float x, int64_t, int64_t k) { return k % 12 < 2 ? 1e5F * x : x; };
  CHECK(worst_error(large, [](float w, int64_t k, int64_t) { return k % 12 < 2 ? 1e-5F * w : w; }, false) < kRounding);
}

TEST_CASE("operands that pick from the other, zeros and whole numbers are exact") {
  auto uneven = [](float x, int64_t, int64_t k) { return k % 2 == 0 ? 1e6F * x : x; };
  CHECK(worst_error(uneven, [](float, int64_t k, int64_t column) { return k == column ? 1.0F : 0.0F; }, true) == 0);
  CHECK(worst_error([](float, int64_t row, int64_t k) { return k == 7 * row ? 1.0F : 0.0F; }, same, false) == 0);
  auto whole = [](float x, int64_t row, int64_t column) { return row == 3 || column == 5 ? 0 : std::round(9 * x); };
  CHECK(worst_error(whole, whole, false) == 0);
}

TEST_CASE("whole numbers are exact wherever a plain sum's are") {
  auto pixel = [](float x, int64_t, int64_t) { return std::round(255 * std::abs(x)); };
  CHECK(worst_error(pixel, [](float w, int64_t, int64_t) { return w > -0.6F ? 1.0F : 0.0F; }, false) == 0);
  CHECK(worst_error(pixel, [](float w, int64_t, int64_t) { return w > 0 ? 0.25F : 0.75F; }, false) == 0);
  auto mask = [](float x, int64_t, int64_t) { return x > 0 ? 1.0F : 0.0F; };
  CHECK(worst_error(mask, [](float w, int64_t, int64_t) { return std::round(3e4F * std::abs(w)); }, false) == 0);
}

TEST_CASE("huge inputs by small weights do not overflow") {
  auto huge = [](float x, int64_t, int64_t) { return 3e38F * std::min(std::abs(x), 1.0F); };
  CHECK(worst_error(huge, [](float w, int64_t, int64_t) { return 1e-3F * std::abs(w); }, false) < kRounding);
}

TEST_CASE("NaN and infinity stay in their rows and columns") {
  for (const float special : {NAN, INFINITY, -3e37F}) {
    auto planted = [=](float x, int64_t row, int64_t column) { return row == 9 && column == 6 ? special : x; };
    CHECK(worst_error(planted, same, false) < kRounding);
    CHECK(worst_error(same, planted, true) < kRounding);
  }
}

}  // namespace
}  // namespace jumar::test
