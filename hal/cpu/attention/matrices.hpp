#pragma once

#include "messages/plan/tuned.hpp"

namespace jumar::hal::cpu {

/// The matrices of an operand [batch..., rows, columns] that is read in place, through strides.
class Matrices {
 public:
  Matrices(const Strided& strided, const Shape& shape)
      : offset_(strided.offset.value()), strides_(evaluate(strided.strides)), batch_(evaluate(shape)) {
    batch_.resize(batch_.size() - 2);
    strides_.resize(shape.size());
  }

  int64_t row_stride() const { return strides_[batch_.size()]; }
  int64_t column_stride() const { return strides_.back(); }

  /// Matrix number `index` of the batch, in the operand that starts at `base`.
  float* matrix(void* base, int64_t index) const {
    int64_t offset = offset_;
    for (int64_t axis = std::ssize(batch_) - 1; axis >= 0; --axis) {
      offset += index % batch_[axis] * strides_[axis];
      index /= batch_[axis];
    }
    return static_cast<float*>(base) + offset;
  }

 private:
  int64_t offset_;
  Dims strides_;
  Dims batch_;
};

/// The number of matrices in `shape`.
inline int64_t batch_size(const Shape& shape) { return product(std::span(shape).first(shape.size() - 2)).value(); }

}  // namespace jumar::hal::cpu
