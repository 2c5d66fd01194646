#pragma once

#include "hal/cpu/reference/operands.hpp"

// Builds the tensors whose sizes only a run can tell.

namespace jumar::hal::cpu {

/// An uninitialised tensor of any type but strings. Its bytes come from the heap, which reuses them from run to run.
/// A large Tensor's own bytes would be fresh pages each time.
Tensor result_tensor(DType dtype, Dims shape);

/// Fills a new tensor of strings from front to back.
class TextWriter {
 public:
  void append(std::string_view text) {
    text_ += text;
    offsets_.push_back(std::ssize(text_));
  }
  /// Adds to the last string.
  void extend(std::string_view text) {
    text_ += text;
    offsets_.back() = std::ssize(text_);
  }
  void reserve_text(size_t bytes) { text_.reserve(bytes); }
  /// Takes the strings as rows of these `lengths`, and fills each row up to `width` with empty strings.
  void pad_rows(std::span<const int64_t> lengths, int64_t width);
  int64_t count() const { return std::ssize(offsets_) - 1; }
  Tensor finish(Dims shape) const;

 private:
  Dims offsets_ = {0};
  std::string text_;
};

/// Fills a new tensor of any type from front to back.
class TensorWriter {
 public:
  TensorWriter(DType dtype, Dims shape);
  void append(const Tensor& from, int64_t first, int64_t count);
  Tensor finish() const;

 private:
  Tensor result_;  // has no data if it is to hold strings
  TextWriter strings_;
  int64_t written_ = 0;
};

/// The slices of `x` at `indices` along `axis`.
Tensor take(const Operands& io, const Tensor& x, int axis, std::span<const int64_t> indices);

}  // namespace jumar::hal::cpu
