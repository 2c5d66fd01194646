#pragma once

#include <cstddef>
#include <span>

#include <jumar/dtype.hpp>

namespace jumar {

/// Finds whether floats fit a 16-bit type without loss, as the weights of a model that was trained in 16 bits do.
/// The scan stops at the first float that does not fit.
class HalfScan {
 public:
  explicit HalfScan(DType dtype);

  /// Scans more elements. `bytes` must end on an element's boundary.
  void add(std::span<const std::byte> bytes);
  /// Takes in the elements that another scan of the same type has seen.
  void merge(const HalfScan& other) {
    fits_bf16_ = fits_bf16_ && other.fits_bf16_;
    fits_f16_ = fits_f16_ && other.fits_f16_;
  }
  /// BF16 if all elements fit it, else F16 if they all fit that and are finite, else Undefined.
  DType half_type() const {
    if (fits_bf16_) return DType::BF16;
    return fits_f16_ ? DType::F16 : DType::Undefined;
  }

 private:
  DType dtype_;
  bool fits_bf16_;
  bool fits_f16_;
};

}  // namespace jumar
