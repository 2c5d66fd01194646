#include "runtime/batch/bounds.hpp"

#include <algorithm>
#include <cmath>

namespace jumar {
namespace {

constexpr int64_t kMaxElementsRead = 4096;
constexpr Interval kFalse{0, 0};
constexpr Interval kTrue{1, 1};
constexpr Interval kEither{0, 1};

Interval truth(bool is_always_true, bool is_always_false) {
  if (is_always_true) return kTrue;
  return is_always_false ? kFalse : kEither;
}

bool excludes_zero(const Interval& x) { return x.low > 0 || x.high < 0; }

/// Allows for the wrapping or the rounding of `dtype`.
Bounds stored_as(DType dtype, const Bounds& exact) {
  if (!exact) return bounds_of_type(dtype);
  if (dtype == DType::F64 || dtype == DType::Bool || *exact == kFalse) return exact;
  if (dtype == DType::F32) {
    const auto rounded = [](double x) {
      return std::abs(x) <= std::numeric_limits<float>::max() ? static_cast<float>(x) : x;
    };
    return Interval{rounded(exact->low), rounded(exact->high)};
  }
  if (!is_integer(dtype)) return is_finite(exact) ? Bounds(kAnyFinite) : std::nullopt;
  using Limits = std::numeric_limits<int32_t>;
  const Interval held = dtype == DType::I32 || dtype == DType::I64 ? Interval{Limits::min(), Limits::max()} : kEither;
  return hull(held, exact) == held ? Interval{std::trunc(exact->low), std::trunc(exact->high)} : kAnyFinite;
}

Interval without_overflow(const Interval& x) {
  return {std::clamp(x.low, kAnyFinite.low, kAnyFinite.high), std::clamp(x.high, kAnyFinite.low, kAnyFinite.high)};
}

Bounds sum(const Interval& a, const Interval& b) {
  const Interval result{a.low + b.low, a.high + b.high};
  if (is_finite(a) && is_finite(b)) return without_overflow(result);
  const bool infinities_may_cancel =
      std::isnan(a.low + b.high) || std::isnan(a.high + b.low) || std::isnan(result.low) || std::isnan(result.high);
  return infinities_may_cancel ? Bounds() : result;
}

Bounds product_of(const Interval& a, const Interval& b) {
  if (!is_finite(a) || !is_finite(b)) return std::nullopt;
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return without_overflow({low, high});
}

Bounds bounds_of(UnaryOp op, const Interval& x, DType dtype) {
  switch (op) {
    case UnaryOp::Neg: return Interval{-x.high, -x.low};
    case UnaryOp::Not: return dtype == DType::Bool ? truth(x == kFalse, x == kTrue) : Bounds();
    case UnaryOp::Abs:
    case UnaryOp::Erf:
    case UnaryOp::Sin:
    case UnaryOp::Cos:
    case UnaryOp::Tanh:
    case UnaryOp::Relu:
    case UnaryOp::Sigmoid:
    case UnaryOp::Softplus:
    case UnaryOp::Gelu:
    case UnaryOp::GeluTanh: return is_finite(x) ? kAnyFinite : Bounds();
    default: return std::nullopt;
  }
}

Bounds bounds_of(BinaryOp op, const Interval& a, const Interval& b, DType dtype) {
  const Interval least{std::min(a.low, b.low), std::min(a.high, b.high)};
  const Interval greatest{std::max(a.low, b.low), std::max(a.high, b.high)};
  switch (op) {
    case BinaryOp::Add: return sum(a, b);
    case BinaryOp::Sub: return sum(a, {-b.high, -b.low});
    case BinaryOp::Mul: return product_of(a, b);
    case BinaryOp::Div: return is_finite(a) && excludes_zero(b) ? kAnyFinite : Bounds();
    case BinaryOp::Min: return least;
    case BinaryOp::Max: return greatest;
    case BinaryOp::And: return dtype == DType::Bool ? least : Bounds();
    case BinaryOp::Or: return dtype == DType::Bool ? greatest : Bounds();
    case BinaryOp::Equal: return truth(a == b && a.low == a.high, a.high < b.low || b.high < a.low);
    case BinaryOp::Less: return truth(a.high < b.low, a.low >= b.high);
    case BinaryOp::LessOrEqual: return truth(a.high <= b.low, a.low > b.high);
    default: return std::nullopt;
  }
}

}  // namespace

bool is_finite(const Bounds& bounds) { return bounds && std::isfinite(bounds->low) && std::isfinite(bounds->high); }

Bounds hull(const Bounds& a, const Bounds& b) {
  if (!a || !b) return std::nullopt;
  return Interval{std::min(a->low, b->low), std::max(a->high, b->high)};
}

Bounds bounds_of_type(DType dtype) {
  if (dtype == DType::Bool) return kEither;
  return is_integer(dtype) ? kAnyFinite : Bounds();
}

Bounds bounds_of_constant(Var constant) {
  const DType dtype = constant.dtype();
  const int64_t count = element_count(constant.constant()->shape());
  const bool is_real = is_float(dtype) || is_integer(dtype) || dtype == DType::Bool;
  if (!is_real || count == 0) return std::nullopt;
  if (count > kMaxElementsRead) return dtype == DType::Bool ? kEither : kAnyFinite;
  const Tensor tensor = constant.constant()->tensor();
  Interval bounds{tensor.number_at(0), tensor.number_at(0)};
  for (int64_t index = 0; index < count; ++index) {
    const double element = tensor.number_at(index);
    if (std::isnan(element)) return std::nullopt;
    bounds = {std::min(bounds.low, element), std::max(bounds.high, element)};
  }
  return stored_as(dtype, bounds);
}

Bounds bounds_of_elementwise(const Op& op, std::span<const Bounds> operands, DType dtype) {
  if (std::holds_alternative<Select>(op)) {
    if (operands[0] == kTrue) return operands[1];
    return operands[0] == kFalse ? operands[2] : hull(operands[1], operands[2]);
  }
  if (!std::ranges::all_of(operands, &Bounds::has_value)) return bounds_of_type(dtype);
  const Interval first = operands[0].value_or(kAnyFinite);
  Bounds exact;
  if (const auto* unary = std::get_if<Unary>(&op)) {
    exact = bounds_of(unary->op, first, dtype);
  } else if (const auto* binary = std::get_if<Binary>(&op)) {
    exact = bounds_of(binary->op, first, operands[1].value_or(kAnyFinite), dtype);
  } else if (std::holds_alternative<Cast>(op)) {
    exact = dtype == DType::Bool ? truth(excludes_zero(first), first == kFalse) : first;
  }
  return stored_as(dtype, exact);
}

}  // namespace jumar
