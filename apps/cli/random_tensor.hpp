#pragma once

#include <random>

#include <jumar/tensor.hpp>

namespace jumar::cli {

/// Floats lie within about ±1 and bytes take any value. Wider integers are mostly indices and masks, so they are 0
/// or 1.
Tensor random_tensor(DType dtype, const Dims& shape, std::mt19937_64& random);

}  // namespace jumar::cli
