#pragma once

#include <cstddef>
#include <cstdint>

#include "messages/plan/op.hpp"

// Scalar access to elements of every real type. It defines what a cast means; kernels vectorise the common pairs.

namespace jumar {

/// The value of the low bits of `bits`, as a float type narrower than F32.
float decode_float(DType dtype, uint16_t bits);
/// Rounds to the nearest, ties to even, by the rules of ONNX's Cast.
uint16_t encode_float(DType dtype, double value, Cast mode = {});

double load_number(DType dtype, const void* data, int64_t index);
int64_t load_integer(DType dtype, const void* data, int64_t index);
/// Storing a type under 8 bits rewrites its whole byte. A float stored as an integer is truncated.
void store_number(DType dtype, void* data, int64_t index, double value, Cast mode = {});
/// Wraps to the type's width.
void store_integer(DType dtype, void* data, int64_t index, int64_t value);

}  // namespace jumar
