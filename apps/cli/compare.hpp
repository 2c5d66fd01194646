#pragma once

#include <optional>
#include <string>

#include <jumar/tensor.hpp>

#include "arguments.hpp"

namespace jumar::cli {

struct Tolerance {
  double rtol = 1e-3;
  double atol = 1e-5;
  /// Whether `rtol` and `atol` bound the Euclidean norm of a tensor's error, rather than each element's error.
  bool by_norm = false;
  /// If given, the only test: the least cosine similarity of each row along the last axis.
  std::optional<double> min_cosine;

  Tolerance overridden_by(const ToleranceFlags& flags) const {
    return {flags.rtol.value_or(rtol), flags.atol.value_or(atol), by_norm, min_cosine};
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
