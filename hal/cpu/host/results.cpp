#include "hal/cpu/host/results.hpp"

#include <cstring>
#include <new>

#include "hal/cpu/reference/elements.hpp"

namespace jumar::hal::cpu {
namespace {

std::shared_ptr<void> heap_block(size_t bytes) {
  constexpr std::align_val_t kAlignment{64};
  return {operator new(bytes, kAlignment), [](void* block) { operator delete(block, kAlignment); }};
}

/// `bytes` is a constant where the caller knows it, so that copying one element is no call.
void copy_rows(const std::byte* from, std::span<const int64_t> indices, std::byte* to, auto bytes) {
  for (size_t i = 0; i < indices.size(); ++i) std::memcpy(to + i * bytes, from + indices[i] * bytes, bytes);
}

}  // namespace

Tensor result_tensor(DType dtype, Dims shape) {
  const size_t bytes = byte_count(dtype, element_count(shape));
  Tensor result(dtype, std::move(shape), heap_block(bytes));
  // Tensors are compared by their bytes, so the spare bits of the last one must be zero.
  if (bits_of(dtype) < 8 && bytes > 0) result.data()[bytes - 1] = {};
  return result;
}

void TextWriter::pad_rows(std::span<const int64_t> lengths, int64_t width) {
  int64_t unmoved = count();
  offsets_.resize(std::ssize(lengths) * width + 1);
  // Going backwards, no offset is overwritten before it has moved.
  for (int64_t row = std::ssize(lengths) - 1; row >= 0; --row) {
    unmoved -= lengths[row];
    for (int64_t column = width; column > 0; --column) {
      offsets_[row * width + column] = offsets_[unmoved + std::min(column, lengths[row])];
    }
  }
}

Tensor TextWriter::finish(Dims shape) const {
  const auto offsets = std::as_bytes(std::span(offsets_));
  // Strings need no alignment for vectors, which takes longer to allocate than a short label does to copy.
  const size_t words = offsets_.size() + (text_.size() + sizeof(int64_t) - 1) / sizeof(int64_t);
  Tensor result(DType::String, std::move(shape), std::make_shared_for_overwrite<int64_t[]>(words));
  JUMAR_ASSERT(result.size() == count());
  std::ranges::copy(offsets, result.data());
  std::ranges::copy(std::as_bytes(std::span(text_)), result.data() + offsets.size());
  return result;
}

TensorWriter::TensorWriter(DType dtype, Dims shape)
    : result_(dtype == DType::String ? Tensor(dtype, std::move(shape), nullptr)
                                     : result_tensor(dtype, std::move(shape))) {}

void TensorWriter::append(const Tensor& from, int64_t first, int64_t count) {
  JUMAR_ASSERT(from.dtype() == result_.dtype() && written_ + count <= result_.size());
  if (from.dtype() == DType::String) {
    for (int64_t i = 0; i < count; ++i) strings_.append(from.string_at(first + i));
  } else {
    copy_elements(from, first, result_, written_, count);
  }
  written_ += count;
}

Tensor TensorWriter::finish() const {
  JUMAR_ASSERT(written_ == result_.size());
  return result_.dtype() == DType::String ? strings_.finish(result_.shape()) : result_;
}

Tensor take(const Operands& io, const Tensor& x, int axis, std::span<const int64_t> indices) {
  const AxisSplit split(x.shape(), axis);
  const int64_t count = std::ssize(indices);
  Dims shape = x.shape();
  shape[axis] = count;
  if (bits_of(x.dtype()) < 8) {  // strings, or elements that share bytes
    TensorWriter writer(x.dtype(), shape);
    if (count * split.inner == 0) return writer.finish();
    for (int64_t outer = 0; outer < split.outer; ++outer) {
      for (const int64_t index : indices) writer.append(x, (outer * split.length + index) * split.inner, split.inner);
    }
    return writer.finish();
  }
  Tensor result = result_tensor(x.dtype(), shape);
  const size_t bytes = byte_count(x.dtype(), split.inner);
  if (bytes == 0) return result;
  io.for_ranges(split.outer * count, 1 + bytes / 8.0, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const auto part = indices.subspan(begin % count, std::min(count - begin % count, end - begin));
      const std::byte* from = x.data() + begin / count * split.length * bytes;
      std::byte* to = result.data() + begin * bytes;
      switch (bytes) {
        case 4: copy_rows(from, part, to, std::integral_constant<size_t, 4>()); break;
        case 8: copy_rows(from, part, to, std::integral_constant<size_t, 8>()); break;
        default: copy_rows(from, part, to, bytes);
      }
      begin += std::ssize(part);
    }
  });
  return result;
}

}  // namespace jumar::hal::cpu
