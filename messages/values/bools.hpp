#pragma once

#include <jumar/tensor.hpp>

namespace jumar {

/// Kernels expect a bool to be 0 or 1, while NumPy and C take any other byte for true, and Pillow writes 255. This
/// replaces each tensor in `value` that has such bytes by a clean copy. The original bytes stay as they are.
void clean_bools(Value& value);
Tensor with_clean_bools(Tensor tensor);

}  // namespace jumar
