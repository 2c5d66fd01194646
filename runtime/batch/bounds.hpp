#pragma once

#include <limits>
#include <optional>
#include <span>

#include "runtime/ir/builder.hpp"

// Interval arithmetic on primitives. It assumes that large constants are finite, and that no float overflows.

namespace jumar {

struct Interval {
  double low = 0;
  double high = 0;

  bool operator==(const Interval&) const = default;
};

/// The least and the greatest that some elements can be. Nothing if one may be NaN.
using Bounds = std::optional<Interval>;

constexpr Interval kAnyFinite{std::numeric_limits<double>::lowest(), std::numeric_limits<double>::max()};

bool is_finite(const Bounds& bounds);
/// The bounds of the elements of both.
Bounds hull(const Bounds& a, const Bounds& b);
/// What the type alone says.
Bounds bounds_of_type(DType dtype);
Bounds bounds_of_constant(Var constant);
/// The bounds of an elementwise primitive's result, which has the type `dtype`.
Bounds bounds_of_elementwise(const Op& op, std::span<const Bounds> operands, DType dtype);

}  // namespace jumar
