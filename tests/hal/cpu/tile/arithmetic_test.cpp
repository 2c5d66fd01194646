#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <functional>
#include <limits>

#include "tests/support/vector_runs.hpp"

using namespace jumar;
using namespace jumar::testing;
using enum DType;

namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
const std::vector<DType> kIntegers = {I8, U8, I16, U16, I32, U32, I64, U64, I4, U4, I2, U2};
const std::vector<DType> kFloats = {F32, F64, F16, BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F4E2M1};

Tensor numbers(DType dtype, const std::vector<double>& values) {
  Tensor tensor = fenced(dtype, {std::ssize(values)});
  for (int64_t i = 0; i < tensor.size(); ++i) store_number(dtype, tensor.data(), i, values[i]);
  return tensor;
}

Tensor integers(DType dtype, const Dims& values) {
  Tensor tensor = fenced(dtype, {std::ssize(values)});
  for (int64_t i = 0; i < tensor.size(); ++i) store_integer(dtype, tensor.data(), i, values[i]);
  return tensor;
}

Tensor elementwise(const Op& op, const std::vector<Tensor>& inputs, DType dtype) {
  return run_primitive(op, inputs, dtype, inputs[0].shape());
}

std::vector<double> whole_range() {
  std::vector<double> values = {0, -0.0, 1, -1, 0.5, 1.5, 2.5, -2.5, 88.5, 89, -100, -104, 1e-40, kInf, -kInf, kNaN};
  for (int i = -1200; i <= 1200; ++i) values.push_back(i * 0.00917);
  for (int i = -370; i <= 380; ++i) values.push_back(std::pow(10, i / 10.0) * (i % 2 == 0 ? 1 : -1));
  return values;
}

}  // namespace

TEST_CASE("float functions are within a few ulp over the whole range") {
  const SimdTarget target(GENERATE(from_range(hal::cpu::simd_targets())));
  using U = UnaryOp;
  struct Case {
    U op;
    double (*exact)(double);
    double floor = 1e-44;  // of the absolute error
  };
  const std::vector<Case> cases = {
      {U::Neg, [](double x) { return -x; }},
      {U::Abs, fabs},
      {U::Floor, floor},
      {U::Ceil, ceil},
      {U::Round, nearbyint},
      {U::Trunc, trunc},
      {U::Sqrt, sqrt},
      {U::Exp, exp},
      {U::Expm1, expm1},
      {U::Log, log},
      {U::Log1p, log1p},
      {U::Erf, erf},
      {U::Sin, sin, 1e-9},
      {U::Cos, cos, 1e-9},
      {U::Tan, tan, 1e-9},
      {U::Asin, asin},
      {U::Acos, acos},
      {U::Atan, atan},
      {U::Sinh, sinh},
      {U::Cosh, cosh},
      {U::Tanh, tanh},
      {U::Asinh, asinh},
      {U::Acosh, acosh},
      {U::Atanh, atanh},
      {U::Sign, [](double x) { return x > 0   ? 1
                                      : x < 0 ? -1
                                              : x; }},
      {U::Reciprocal, [](double x) { return 1 / x; }},
      {U::Relu, [](double x) { return x < 0 ? 0 : x; }},
      {U::Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 1e-38},
      {U::Softplus, [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }},
      {U::Gelu, [](double x) { return x * (1 + std::erf(x / std::sqrt(2.0))) / 2; }, 1e-6},
      {U::GeluTanh, [](double x) { return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2; },
       1e-7}};
  for (const DType dtype : {F32, F64}) {
    const Tensor x = numbers(dtype, whole_range());
    for (const Case& item : cases) {
      const Tensor y = elementwise(Unary{item.op}, {x}, dtype);
      for (int64_t i = 0; i < x.size(); ++i) {
        const double exact = item.exact(x.number_at(i));
        const double expected = dtype == F32 ? static_cast<float>(exact) : exact;
        const double got = y.number_at(i);
        const double allowed = (dtype == F32 ? 6e-7 : 1e-14) * std::abs(expected) + item.floor;
        if (got == expected || (std::isnan(got) && std::isnan(expected))) continue;
        if (std::isfinite(expected) && std::abs(got - expected) <= allowed) continue;
        FAIL_CHECK(name_of(Op(Unary{item.op})) << " " << x.describe() << " of " << x.number_at(i) << ": " << got
                                               << " for " << expected << " on " << std::getenv("JUMAR_SIMD"));
        break;
      }
    }
  }
  CHECK(difference(elementwise(Unary{U::Gelu}, {numbers(F32, {-1e4, 1e4})}, F32), numbers(F32, {0, 1e4})).empty());
}

TEST_CASE("float operators round to their type and pass on NaN and infinity") {
  const SimdTarget target(GENERATE(from_range(hal::cpu::simd_targets())));
  using B = BinaryOp;
  const std::vector<std::pair<B, std::function<double(double, double)>>> cases = {
      {B::Add, std::plus()},
      {B::Sub, std::minus()},
      {B::Mul, std::multiplies()},
      {B::Div, std::divides()},
      {B::Fmod, [](double a, double b) { return std::fmod(a, b); }},
      {B::Pow, [](double a, double b) { return std::pow(a, b); }},
      {B::Min, [](double a, double b) { return std::isnan(a) || a < b ? a : b; }},
      {B::Max, [](double a, double b) { return std::isnan(a) || a > b ? a : b; }},
      {B::Equal, std::equal_to()},
      {B::Less, std::less()},
      {B::LessOrEqual, std::less_equal()}};
  const std::vector<double> values = {0, 1, -1, 0.3, -2, 3, 1.7, 250, -1e4, 1e30, kInf, -kInf, kNaN};
  const auto count = std::ssize(values);
  for (const DType dtype : {F32, F64, F16, BF16}) {
    const Tensor a = numbers(dtype, values).reshaped({count, 1});
    const Tensor b = a.reshaped({1, count});
    for (const auto& [op, exact] : cases) {
      const DType result = op >= B::Equal ? Bool : dtype;
      std::vector<double> expected;
      for (int64_t i = 0; i < count * count; ++i)
        expected.push_back(exact(a.number_at(i / count), b.number_at(i % count)));
      INFO(name_of(Op(Binary{op})));
      CHECK(difference(run_primitive(Binary{op}, {a, b}, result, {count, count}),
                       numbers(result, expected).reshaped({count, count}), op == B::Pow ? 2e-7 : 0) == kNoDifference);
    }
  }
}

TEST_CASE("integers wrap to their own width") {
  const SimdTarget target(GENERATE(from_range(hal::cpu::simd_targets())));
  using B = BinaryOp;
  using Wide = __int128_t;
  const Dims values = {0, 1, -1, 2, 3, -7, 100, -128, 255, 32767, 65535, INT32_MIN, INT32_MAX, INT64_MIN, INT64_MAX};
  const auto count = std::ssize(values);
  const std::vector<std::pair<B, std::function<Wide(Wide, Wide)>>> cases = {
      {B::Add, std::plus()},
      {B::Sub, std::minus()},
      {B::Mul, [](Wide a, Wide b) { return static_cast<uint64_t>(a) * static_cast<uint64_t>(b); }},
      {B::Div, [](Wide a, Wide b) { return b == 0 ? 0 : a / b; }},
      {B::Fmod, [](Wide a, Wide b) { return b == 0 ? 0 : a % b; }},
      {B::Mod, [](Wide a, Wide b) { return b == 0 ? 0 : (a % b + b) % b; }},
      {B::Min, [](Wide a, Wide b) { return std::min(a, b); }},
      {B::Max, [](Wide a, Wide b) { return std::max(a, b); }},
      {B::And, std::bit_and()},
      {B::Or, std::bit_or()},
      {B::Xor, std::bit_xor()},
      {B::ShiftLeft, [](Wide a, Wide b) { return b < 0 || b > 63 ? 0 : static_cast<uint64_t>(a) << b; }},
      {B::ShiftRight, [](Wide a, Wide b) { return a >> (b < 0 || b > 64 ? 64 : b); }},
      {B::Equal, std::equal_to()},
      {B::Less, std::less()},
      {B::LessOrEqual, std::less_equal()}};
  for (const DType dtype : kIntegers) {
    const Tensor x = integers(dtype, values);
    auto at = [&](int64_t i) {
      return dtype == U64 ? Wide{static_cast<uint64_t>(x.integer_at(i))} : Wide{x.integer_at(i)};
    };
    for (const auto& [op, exact] : cases) {
      const DType result = op >= B::Equal ? Bool : dtype;
      Dims expected;
      for (int64_t i = 0; i < count * count; ++i)
        expected.push_back(static_cast<int64_t>(exact(at(i / count), at(i % count))));
      INFO(name_of(Op(Binary{op})) << " " << name_of(dtype));
      CHECK(difference(
                run_primitive(Binary{op}, {x.reshaped({count, 1}), x.reshaped({1, count})}, result, {count, count}),
                integers(result, expected).reshaped({count, count})) == kNoDifference);
    }
    const std::vector<std::pair<UnaryOp, std::function<Wide(Wide)>>> unary = {
        {UnaryOp::Neg, std::negate()},
        {UnaryOp::Not, std::bit_not()},
        {UnaryOp::Abs, [](Wide a) { return a < 0 ? -a : a; }},
        {UnaryOp::Relu, [](Wide a) { return a < 0 ? 0 : a; }},
        {UnaryOp::Sign, [](Wide a) { return a < 0   ? -1
                                            : a > 0 ? 1
                                                    : 0; }}};
    for (const auto& [op, exact] : unary) {
      Dims expected;
      for (int64_t i = 0; i < count; ++i) expected.push_back(static_cast<int64_t>(exact(at(i))));
      CHECK(difference(elementwise(Unary{op}, {x}, dtype), integers(dtype, expected)) == kNoDifference);
    }
  }
  CHECK(elementwise(Binary{B::Pow}, {integers(I64, {3, -1, 2, 0}), integers(I64, {39, -3, -1, 0})}, I64) ==
        integers(I64, {4052555153018976267, -1, 0, 1}));
  CHECK(elementwise(Unary{UnaryOp::Not}, {integers(Bool, {0, 1})}, Bool) == integers(Bool, {1, 0}));
}

TEST_CASE("every cast agrees with the scalar definition") {
  const SimdTarget target(GENERATE(from_range(hal::cpu::simd_targets())));
  std::vector<DType> all = {Bool, F8E8M0};
  all.insert(all.end(), kFloats.begin(), kFloats.end());
  all.insert(all.end(), kIntegers.begin(), kIntegers.end());
  for (const DType from : all) {
    for (const DType to : all) {
      if (from == to) continue;
      // A float that an integer type cannot hold has no defined result.
      std::vector<double> values = {0, 1, 0.4, 1.5, 2.5, 3, 7, 100.9, 127};
      if (!is_integer(to) || is_signed(to)) values.insert(values.end(), {-1, -1.9, -100});
      if (!is_integer(to)) values.insert(values.end(), {1e-7, 1e-46, 449, 2049, 65520, 1e30, kInf, -kInf, kNaN});
      if (from == F8E8M0) values = {1, 2, 0.25, 64};
      const Tensor x =
          is_float(from) ? numbers(from, values)
                         : integers(from, {0, 1, -1, 7, 200, -129, 2049, 70000, 16777217, INT32_MIN, int64_t{1} << 40});
      for (const bool saturate : {true, false}) {
        const Tensor expected = fenced(to, x.shape());
        for (int64_t i = 0; i < x.size(); ++i) {
          if (is_float(from) || is_float(to)) {
            store_number(to, expected.data(), i, x.number_at(i), {saturate});
          } else {
            store_integer(to, expected.data(), i, x.integer_at(i));
          }
        }
        if (const std::string found = difference(elementwise(Cast{saturate}, {x}, to), expected); !found.empty()) {
          FAIL_CHECK(name_of(from) << " to " << found);
        }
      }
    }
  }
  CHECK(elementwise(Cast{}, {numbers(F32, {0x1p63, 3e9})}, U64) ==
        Tensor::of<uint64_t>({2}, {uint64_t{1} << 63, 3000000000}));
}

TEST_CASE("16-bit floats convert exactly, and ties round to even") {
  const SimdTarget target(GENERATE(from_range(hal::cpu::simd_targets())));
  for (const DType dtype : {F16, BF16}) {
    std::vector<double> exact;
    std::vector<double> near;
    for (int bits = 0; bits < 65535; bits += 3) {
      exact.push_back(decode_float(dtype, bits));
      const auto tie = static_cast<float>((exact.back() + decode_float(dtype, bits + 1)) / 2);
      near.push_back(bits % 5 == 0 ? std::nextafter(tie, 0.0F) : tie);
    }
    near.push_back(std::bit_cast<float>(0x7FFFFFFF));
    CHECK(difference(elementwise(Cast{}, {numbers(dtype, exact)}, F32), numbers(F32, exact)) == kNoDifference);
    CHECK(difference(elementwise(Cast{}, {numbers(F32, near)}, dtype), numbers(dtype, near)) == kNoDifference);
  }
}

TEST_CASE("an unknown instruction set is refused") {
  const SimdTarget target("MMX");
  CHECK_THROWS_AS(elementwise(Cast{}, {numbers(F32, {1})}, F64), Error);
}
