#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "hal/ascend/codegen/comparison.hpp"
#include "hal/ascend/codegen/object_cache.hpp"
#include "messages/plan/tile_program.hpp"

using namespace jumar;
using namespace jumar::hal::ascend::codegen;
using Catch::Matchers::ContainsSubstring;

namespace {

constexpr int64_t kElements = 100'000;

Kernel square_root() {
  LoopNest nest{{{kElements}}};
  const Access whole{.operand = 0, .strides = {1}};
  nest.store(nest.add(Unary{UnaryOp::Sqrt}, DType::F32, {nest.load(DType::F32, whole)}), whole);
  const Type type{DType::F32, {kElements}};
  return {Fused{std::make_shared<const TileProgram>(TileProgram{{nest}})}, {type}, {type}};
}

/// What the comparison says of a kernel whose right results `spoil` has changed.
std::string difference_after(const std::function<void(std::span<const float> x, std::span<float> y)>& spoil) {
  const Kernel kernel = square_root();
  const std::array references = {tile_program_of(kernel)};
  const Runner candidate = [&](std::span<const Value> inputs) {
    const std::vector<Tensor> outputs = references[0](inputs);
    spoil(inputs[0].tensor.values<const float>(), outputs[0].values<float>());
    return outputs;
  };
  return find_difference(kernel, candidate, references, 2e-4);
}

constexpr int64_t kRows = 64;
constexpr int64_t kTerms = 256;

/// y[row] = sum(x[row]) * Exp(gain[row] * 8). Its rows differ by many orders of magnitude, and its sums cancel.
Kernel scaled_sums() {
  LoopNest nest{{{kRows}, {kTerms, true}}};
  const int terms = nest.load(DType::F32, {.operand = 0, .strides = {kTerms, 1}});
  const int gain = nest.load(DType::F32, {.operand = 1, .strides = {1, 0}});
  const int exponent = nest.add(Binary{BinaryOp::Mul}, DType::F32, {gain, nest.literal(DType::F32, 8)});
  const int sum = nest.add(Instruction::Fold{ReduceOp::Sum}, DType::F32, {terms});
  const int scale = nest.add(Unary{UnaryOp::Exp}, DType::F32, {exponent});
  nest.store(nest.add(Binary{BinaryOp::Mul}, DType::F32, {sum, scale}), {.operand = 0, .strides = {1, 0}});
  const Type rows{DType::F32, {kRows}};
  return {
      Fused{std::make_shared<const TileProgram>(TileProgram{{nest}})}, {{DType::F32, {kRows, kTerms}}, rows}, {rows}};
}

/// y[row] = sum(x[row] - mean(x[row])), which is zero but for rounding.
Kernel sums_of_centred_rows() {
  LoopNest nest{{{kRows}, {kTerms, true}}};
  const int terms = nest.load(DType::F32, {.operand = 0, .strides = {kTerms, 1}});
  const int sum = nest.add(Instruction::Fold{ReduceOp::Sum}, DType::F32, {terms});
  const int mean = nest.add(Binary{BinaryOp::Div}, DType::F32, {sum, nest.literal(DType::F32, kTerms)});
  const int centred = nest.add(Binary{BinaryOp::Sub}, DType::F32, {terms, mean});
  nest.store(nest.add(Instruction::Fold{ReduceOp::Sum}, DType::F32, {centred}), {.operand = 0, .strides = {1, 0}});
  return {Fused{std::make_shared<const TileProgram>(TileProgram{{nest}})},
          {{DType::F32, {kRows, kTerms}}},
          {{DType::F32, {kRows}}}};
}

/// Computes one element from a row of the first input, and from that row's element of any second input.
using RowFunction = std::function<float(std::span<const float> terms, float gain)>;

std::string difference_of(const Kernel& kernel, const RowFunction& compute) {
  const Runner candidate = [&](std::span<const Value> inputs) {
    const Tensor y(DType::F32, {kRows});
    for (int64_t row = 0; row < kRows; ++row) {
      const float gain = inputs.size() > 1 ? inputs[1].tensor.values<const float>()[row] : 0;
      y.values<float>()[row] = compute(inputs[0].tensor.values<const float>().subspan(row * kTerms, kTerms), gain);
    }
    return std::vector{y};
  };
  return find_difference(kernel, candidate, std::array{tile_program_of(kernel)}, 2e-5);
}

float sum_backwards(std::span<const float> terms) { return std::accumulate(terms.rbegin(), terms.rend(), 0.0F); }

}  // namespace

TEST_CASE("the comparison allows for rounding, and for rare outliers that move with the data") {
  const std::string after_rounding = difference_after([](auto /*x*/, auto y) {
    for (float& value : y) value *= 1.00001F;
  });
  const std::string after_outliers = difference_after([](auto x, auto y) {
    for (int64_t i = 0; i < kElements; ++i) y[i] += std::abs(x[i] - 1.5F) < 1e-4F ? 1 : 0;
  });
  CHECK(after_rounding.empty());
  CHECK(after_outliers.empty());
}

TEST_CASE("the comparison finds one wrong element that stays in its place") {
  CHECK_THAT(difference_after([](auto /*x*/, auto y) { y.back() = 0; }),
             ContainsSubstring("element 99999 of output 0"));
}

TEST_CASE("the comparison finds a kernel that is wrong only for some kinds of value") {
  const auto wrong_where = [](bool (*test)(float)) {
    return difference_after([test](auto x, auto y) {
      for (int64_t i = 0; i < kElements; ++i) y[i] = test(x[i]) ? 7 : y[i];
    });
  };
  CHECK(!wrong_where([](float x) { return x < 0; }).empty());
  CHECK(!wrong_where([](float x) { return std::isnan(x); }).empty());
  CHECK(!wrong_where([](float x) { return std::isinf(x); }).empty());
}

TEST_CASE("the comparison allows for another order of a sum whose terms cancel") {
  CHECK(difference_of(scaled_sums(), [](auto terms, float gain) {
          return sum_backwards(terms) * std::exp(8 * gain);
        }).empty());
  CHECK(difference_of(sums_of_centred_rows(), [](auto terms, float /*gain*/) {
          const float mean = sum_backwards(terms) / kTerms;
          return std::accumulate(terms.begin(), terms.end(), 0.0F,
                                 [=](float sum, float x) { return sum + (x - mean); });
        }).empty());
}

TEST_CASE("the comparison finds a wrong sum, however large the elements around it are") {
  const auto with_gain = [](const RowFunction& sum) {
    return difference_of(scaled_sums(), [&](auto terms, float gain) { return sum(terms, gain) * std::exp(8 * gain); });
  };
  // Only the smallest rows lack a term, and they are a millionth of the typical one.
  CHECK(!with_gain([](auto terms, float gain) { return sum_backwards(terms.subspan(gain < -1.7F ? 1 : 0)); }).empty());
  CHECK(!with_gain([](auto terms, float /*gain*/) { return sum_backwards(terms) * 1.0002F; }).empty());
}

TEST_CASE("the comparison finds a wrong kernel whose right result is all rounding error") {
  CHECK(!difference_of(sums_of_centred_rows(), [](auto terms, float /*gain*/) {
           const float mean = sum_backwards(terms) / (kTerms - 1);
           return sum_backwards(terms) - kTerms * mean;
         }).empty());
}

TEST_CASE("the cache of objects keeps those that were used last") {
  const std::filesystem::path folder = std::filesystem::path(std::getenv("XDG_CACHE_HOME")) / "objects";
  const ObjectCache cache(folder, 2500);
  const std::string object(1000, 'x');
  cache.store({1}, object);
  cache.store({2}, object);
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    std::filesystem::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  }
  CHECK(cache.find({1}) == object);
  cache.store({3}, object);
  CHECK(cache.find({1}) == object);
  CHECK(cache.find({2}).empty());
  CHECK(cache.find({3}) == object);
}
