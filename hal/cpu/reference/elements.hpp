#pragma once

#include <jumar/tensor.hpp>

// Plain kernels move elements by width, and compute in a few types that the others are converted to.

namespace jumar::hal::cpu {

/// Between tensors of one size and any real types.
void convert(const Tensor& from, const Tensor& to);
/// `x` itself if it has the type.
Tensor converted(const Tensor& x, DType dtype);
/// Between tensors of one type, other than strings.
void copy_elements(const Tensor& from, int64_t first, const Tensor& to, int64_t at, int64_t count);

template <class T>
T* data_of(const Tensor& x) {
  return reinterpret_cast<T*>(x.data());
}

/// F32 or F64: the narrower one that holds `dtype`'s values.
DType real_type_for(DType dtype);
/// Calls `body` with a value of real_type_for(dtype).
template <class Body>
void with_real_type(DType dtype, const Body& body) {
  real_type_for(dtype) == DType::F32 ? body(float{}) : body(double{});
}

/// The type that sums and products of `dtype` are computed in.
DType ring_type_for(DType dtype);
/// Calls `body` with a value of ring_type_for(dtype). Integers are unsigned there, so that overflow wraps.
template <class Body>
void with_ring_type(DType dtype, const Body& body) {
  if (is_float(dtype)) return with_real_type(dtype, body);
  bits_of(dtype) == 64 ? body(uint64_t{}) : body(uint32_t{});
}

/// An integer that orders as the element does. Both zeros are equal, and all NaNs are equal and greatest.
uint64_t order_key(const Tensor& x, int64_t index);

/// A shape as [outer, length, inner] around one axis.
struct AxisSplit {
  AxisSplit(const Dims& shape, int axis);
  int64_t outer;
  int64_t length;
  int64_t inner;
};

}  // namespace jumar::hal::cpu
