#pragma once

#include <cstddef>
#include <span>

#include <jumar/dtype.hpp>

namespace jumar {

/// Finds whether floats fit a 16-bit type without loss, as those of a model that was trained in one do. It stops
/// looking at the first that does not.
class HalfScan {
 public:
  explicit HalfScan(DType dtype);

  /// The next whole elements.
  void add(std::span<const std::byte> bytes);
  /// BF16; F16, if they are also finite; or Undefined.
  DType half_type() const { return fits_bf16_ ? DType::BF16 : fits_f16_ ? DType::F16 : DType::Undefined; }

 private:
  DType dtype_;
  bool fits_bf16_;
  bool fits_f16_;
};

}  // namespace jumar
