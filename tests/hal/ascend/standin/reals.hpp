#pragma once

#include <vector>

#include "tests/hal/ascend/standin/operators.hpp"

// Tensors as lists of doubles, for stand-ins that compute in double precision.

namespace standin {

using Reals = std::vector<double>;

/// The elements of `view`, broadcast to `shape`.
inline Reals reals_of(const View& view, const Dims& shape) {
  const jumar::Tensor wide = converted(view.load(shape), DType::F64);
  return {wide.values<double>().begin(), wide.values<double>().end()};
}
inline Reals reals_of(const View& view) { return reals_of(view, view.shape); }

inline void store(const View& view, const Reals& values) {
  view.store(converted(jumar::Tensor::of(view.shape, values), view.dtype));
}

}  // namespace standin
