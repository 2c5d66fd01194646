#include "compare.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/ranges.h>

#include "describe.hpp"

namespace jumar::cli {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Gap {
  double error = 0;
  bool allowed = true;
};

Gap gap_between(double got, double expected, Tolerance tolerance) {
  if (got == expected || (std::isnan(got) && std::isnan(expected))) return {};
  if (!std::isfinite(got) || !std::isfinite(expected)) return {kInfinity, false};
  const double error = std::abs(got - expected);
  return {error, error <= tolerance.atol + tolerance.rtol * std::abs(expected)};
}

Gap gap_at(const Tensor& got, const Tensor& expected, int64_t i, Tolerance tolerance) {
  if (got.dtype() == DType::String) return got.string_at(i) == expected.string_at(i) ? Gap{} : Gap{kInfinity, false};
  if (is_float(got.dtype())) return gap_between(got.number_at(i), expected.number_at(i), tolerance);
  if (got.integer_at(i) == expected.integer_at(i)) return {};
  return {std::max(1.0, std::abs(got.number_at(i) - expected.number_at(i))), false};
}

Dims position_of(int64_t index, const Dims& shape) {
  Dims position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) position[axis] = index % shape[axis];
  return position;
}

Comparison compare_elements(const Tensor& got, const Tensor& expected, Tolerance tolerance) {
  Comparison result;
  int64_t wrong = 0;
  int64_t worst = 0;
  double worst_error = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const Gap gap = gap_at(got, expected, i, tolerance);
    result.max_error = std::max(result.max_error, gap.error);
    if (gap.allowed) continue;
    ++wrong;
    if (gap.error > worst_error) {
      worst = i;
      worst_error = gap.error;
    }
  }
  if (wrong > 0) {
    result.difference = fmt::format("{} of {} values differ in {}; the worst, at {}, is {} but should be {}", wrong,
                                    got.size(), got.describe(), position_of(worst, got.shape()),
                                    describe_element(got, worst), describe_element(expected, worst));
  }
  return result;
}

/// Empty if the error's norm is within the tolerance. Like the next function, it fails for values that are not finite.
std::string difference_in_norm(const Tensor& got, const Tensor& expected, Tolerance tolerance) {
  double error_squares = 0;
  double expected_squares = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    error_squares += std::pow(got.number_at(i) - expected.number_at(i), 2);
    expected_squares += std::pow(expected.number_at(i), 2);
  }
  const double error = std::sqrt(error_squares);
  const double norm = std::sqrt(expected_squares);
  if (std::isfinite(error) && error <= tolerance.atol + tolerance.rtol * norm) return "";
  return fmt::format("the relative error of {} is {:.3g}, but should be at most {}", got.describe(), error / norm,
                     tolerance.rtol);
}

std::string difference_in_direction(const Tensor& got, const Tensor& expected, double min_cosine) {
  const int64_t length = got.rank() == 0 ? 1 : got.shape().back();
  for (int64_t start = 0; start < got.size(); start += length) {
    double product = 0;
    double got_squares = 0;
    double expected_squares = 0;
    for (int64_t i = start; i < start + length; ++i) {
      product += got.number_at(i) * expected.number_at(i);
      got_squares += std::pow(got.number_at(i), 2);
      expected_squares += std::pow(expected.number_at(i), 2);
    }
    const bool both_zero = got_squares == 0 && expected_squares == 0;
    const double cosine = product / std::sqrt(got_squares * expected_squares);
    if (both_zero || cosine >= min_cosine) continue;
    return fmt::format("row {} of {} has a cosine similarity of {:.6f}, but should have at least {}", start / length,
                       got.describe(), cosine, min_cosine);
  }
  return "";
}

Comparison compare_tensors(const Tensor& got, const Tensor& expected, Tolerance tolerance) {
  Comparison result = compare_elements(got, expected, tolerance);
  if (!is_float(got.dtype())) return result;
  if (tolerance.min_cosine) {
    result.difference = difference_in_direction(got, expected, *tolerance.min_cosine);
  } else if (tolerance.by_norm) {
    result.difference = difference_in_norm(got, expected, tolerance);
  }
  return result;
}

}  // namespace

void Comparison::merge(const Comparison& other, const std::string& context) {
  max_error = std::max(max_error, other.max_error);
  if (difference.empty() && !other.difference.empty()) difference = context + ": " + other.difference;
}

Comparison compare(const Value& got, const Value& expected, Tolerance tolerance) {
  const bool is_tensor = got.kind == ValueKind::Tensor;
  const bool alike =
      is_tensor ? got.tensor.dtype() == expected.tensor.dtype() && got.tensor.shape() == expected.tensor.shape()
                : got.items.size() == expected.items.size();
  if (got.kind != expected.kind || !alike) {
    return {fmt::format("got {} but expected {}", describe_type(got), describe_type(expected)), kInfinity};
  }
  if (is_tensor) return compare_tensors(as_real(got.tensor), as_real(expected.tensor), tolerance);
  Comparison result;
  for (size_t i = 0; i < got.items.size(); ++i) {
    result.merge(compare(got.items[i], expected.items[i], tolerance), fmt::format("item {}", i));
  }
  return result;
}

}  // namespace jumar::cli
