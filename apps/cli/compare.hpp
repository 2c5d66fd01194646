#pragma once

#include <string>

#include <jumar/tensor.hpp>

#include "arguments.hpp"

namespace jumar::cli {

struct Tolerance {
  double rtol = 1e-3;
  double atol = 1e-5;

  Tolerance overridden_by(const ToleranceFlags& flags) const {
    return {flags.rtol.value_or(rtol), flags.atol.value_or(atol)};
  }
};

struct Comparison {
  std::string difference;  // empty if the values agree
  double max_error = 0;    // absolute; infinite if the types or shapes differ

  /// Keeps the first difference, with `context` before it, and the largest error.
  void merge(const Comparison& other, const std::string& context);
};

/// Floats agree within the tolerance, and NaN equals NaN. All else must be equal.
Comparison compare(const Value& got, const Value& expected, Tolerance tolerance);

}  // namespace jumar::cli
