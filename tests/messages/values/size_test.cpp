#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>
#include <random>

#include "messages/values/size.hpp"

using namespace jumar;

namespace {

const Size kBatch = Size::symbol(0);
const Size kLength = Size::symbol(1);
const Size kSigned = Size::symbol(2, false);

struct Sample {
  Size expression;
  int64_t value;
};

int64_t floor_of(int64_t a, int64_t b) { return static_cast<int64_t>(std::floor(static_cast<double>(a) / b)); }

Sample random_expression(std::mt19937& random, const Dims& symbols, int depth) {
  if (depth == 0) {
    const int leaf = random() % 5;
    if (leaf < 3) return {Size::symbol(leaf, leaf < 2), symbols[leaf]};
    const int64_t constant = static_cast<int64_t>(random() % 13) - 4;
    return {constant, constant};
  }
  const Sample a = random_expression(random, symbols, depth - 1);
  const Sample b = random_expression(random, symbols, random() % depth);
  const int choice = random() % (b.value == 0 ? 5 : 8);
  switch (choice) {
    case 0: return {a.expression + b.expression, a.value + b.value};
    case 1: return {a.expression - b.expression, a.value - b.value};
    case 2: return {a.expression * b.expression, a.value * b.value};
    case 3: return {min(a.expression, b.expression), std::min(a.value, b.value)};
    case 4: return {max(a.expression, b.expression), std::max(a.value, b.value)};
    case 5: return {floor_div(a.expression, b.expression), floor_of(a.value, b.value)};
    case 6: return {ceil_div(a.expression, b.expression), -floor_of(-a.value, b.value)};
    default: return {floor_mod(a.expression, b.expression), a.value - floor_of(a.value, b.value) * b.value};
  }
}

}  // namespace

TEST_CASE("equal sizes have one form") {
  CHECK((kBatch + 1) * (kLength - 1) == kBatch * kLength + kLength - kBatch - 1);
  CHECK(floor_div(kBatch * kLength * 384, kLength * 32) == kBatch * 12);
  CHECK(floor_div((kBatch + 1) * (kLength + 2), kLength + 2) == kBatch + 1);
  CHECK(floor_div(floor_div(kLength + 1, 2) + 1, 2) == floor_div(kLength + 3, 4));
  CHECK(min(kLength, std::numeric_limits<int64_t>::max()) == kLength);
  CHECK(max(kLength, 0) == kLength);
  CHECK(min(kLength + 1, kLength) == kLength);
}

TEST_CASE("sizes that can differ stay apart") {
  CHECK(max(kSigned, 0) != kSigned);
  CHECK(floor_div(kLength, 2) * 2 != kLength);
  CHECK(min(kLength, 512) != kLength);
  CHECK_FALSE((kLength * 6 + 1).divided_exactly(3));
}

TEST_CASE("simplifying keeps a size's value, within its bounds") {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    const Dims symbols = {static_cast<int64_t>(random() % 9), static_cast<int64_t>(random() % 20),
                          static_cast<int64_t>(random() % 15) - 7};
    const auto [expression, value] = random_expression(random, symbols, 3);
    INFO(expression.to_string());
    REQUIRE(expression.evaluate(symbols) == value);
    REQUIRE(expression.lower_bound() <= value);
    REQUIRE(value <= expression.upper_bound());
  }
}

TEST_CASE("a size that overflows is an error") {
  const Dims huge = {int64_t{1} << 40, int64_t{1} << 40};
  CHECK_THROWS_AS((kBatch * kLength).evaluate(huge), Error);
  CHECK_THROWS_AS(element_count(huge), Error);
}
