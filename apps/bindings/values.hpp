#pragma once

#include <jumar/tensor.hpp>

namespace jumar::bindings {

/// Kernels expect a bool to be 0 or 1, while NumPy and C take any other byte for true, and Pillow writes 255. A tensor
/// with such bytes is copied, and any other is returned as it is.
Tensor with_plain_bools(Tensor tensor);

}  // namespace jumar::bindings
