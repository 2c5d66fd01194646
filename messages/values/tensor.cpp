#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "messages/base/pages.hpp"
#include "messages/values/fail.hpp"
#include "messages/values/numeric.hpp"
#include "messages/values/polynomial.hpp"

namespace jumar {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kOwnAllocationBytes = size_t{16} << 10;

std::shared_ptr<void> allocate(size_t bytes) {
  if (std::shared_ptr<void> pages = allocate_pages(bytes)) return pages;
  // A small block shares one allocation with its reference count. A larger block must not, because a Constant's weak
  // pointer would then keep its memory from being freed.
  const auto block = bytes < kOwnAllocationBytes ? std::make_shared_for_overwrite<std::byte[]>(bytes + kAlignment)
                                                 : std::shared_ptr<std::byte[]>(new std::byte[bytes + kAlignment]);
  const size_t skip = -reinterpret_cast<uintptr_t>(block.get()) % kAlignment;
  return {block, block.get() + skip};
}

size_t offset_bytes(int64_t strings) { return byte_count(DType::I64, strings + 1); }

}  // namespace

int64_t element_count(std::span<const int64_t> dims) {
  if (dims.size() > kMaxRank) fail(ErrorCode::LimitExceeded, "rank {} is past the limit of {}", dims.size(), kMaxRank);
  // Zeros are left out, so that no stride of an empty tensor overflows either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t dim : dims) {
    if (dim < 0) fail(ErrorCode::InvalidArgument, "the shape [{}] has a negative size", fmt::join(dims, ","));
    empty |= dim == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(dim, 1), &count) || count > kMaxDimension) {
      fail(ErrorCode::LimitExceeded, "the shape [{}] is past the limit of {} bytes in a tensor", fmt::join(dims, ","),
           kMaxTensorBytes);
    }
  }
  return empty ? 0 : count;
}

size_t byte_count(DType dtype, int64_t count) {
  if (count < 0 || count > kMaxDimension || (count * bits_of(dtype) + 7) / 8 > kMaxTensorBytes) {
    fail(ErrorCode::LimitExceeded, "{} elements of {} are past the limit of {} bytes in a tensor", count,
         name_of(dtype), kMaxTensorBytes);
  }
  return (count * bits_of(dtype) + 7) / 8;
}

Tensor::Tensor(DType dtype, Dims shape) : Tensor(dtype, std::move(shape), nullptr) {
  const size_t bytes = dtype == DType::String ? offset_bytes(size_) : byte_count(dtype, size_);
  data_ = allocate(bytes);
  if (dtype == DType::String) std::memset(data(), 0, bytes);
  // The unused bits of a packed type's last byte take part in comparisons and digests.
  if (bits_of(dtype) % 8 != 0 && bytes > 0) data()[bytes - 1] = {};
}

Tensor::Tensor(DType dtype, Dims shape, std::shared_ptr<void> data)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), data_(std::move(data)) {}

Tensor Tensor::borrow(DType dtype, Dims shape, const void* data) {
  return {dtype, std::move(shape), std::shared_ptr<void>(std::shared_ptr<void>(), const_cast<void*>(data))};
}

Tensor Tensor::copy_of(DType dtype, Dims shape, std::span<const std::byte> bytes) {
  Tensor tensor(dtype, std::move(shape), nullptr);
  bool fits = bytes.size() == byte_count(dtype, tensor.size_);
  if (dtype == DType::String) fits = bytes.size() >= offset_bytes(tensor.size_);
  if (fits) {
    tensor.data_ = allocate(bytes.size());
    std::ranges::copy(bytes, tensor.data());
  }
  if (fits && dtype == DType::String) {
    const std::span offsets(static_cast<const int64_t*>(tensor.data_.get()), tensor.size_ + 1);
    fits = offsets[0] == 0 && std::ranges::is_sorted(offsets) && tensor.byte_size() == bytes.size();
  }
  if (!fits) fail(ErrorCode::InvalidArgument, "{} bytes do not make a {}", bytes.size(), tensor.describe());
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Dims shape) {
  Tensor tensor(dtype, std::move(shape));
  std::memset(tensor.data(), 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::of_strings(Dims shape, std::span<const std::string> strings) {
  Tensor tensor(DType::String, std::move(shape), nullptr);
  if (strings.size() != tensor.size_) {
    fail(ErrorCode::InvalidArgument, "{} strings do not make a {}", strings.size(), tensor.describe());
  }
  size_t text_bytes = 0;
  for (const std::string& text : strings) text_bytes += text.size();
  tensor.data_ = allocate(offset_bytes(tensor.size_) + text_bytes);
  auto* offset = static_cast<int64_t*>(tensor.data_.get());
  char* all_text = reinterpret_cast<char*>(offset + tensor.size_ + 1);
  *offset = 0;
  for (const std::string& text : strings) {
    offset[1] = offset[0] + text.copy(all_text + offset[0], text.size());
    ++offset;
  }
  return tensor;
}

size_t Tensor::byte_size() const {
  if (dtype_ != DType::String) return byte_count(dtype_, size_);
  return data_ ? offset_bytes(size_) + static_cast<const int64_t*>(data_.get())[size_] : 0;
}

double Tensor::number_at(int64_t index) const {
  JUMAR_ASSERT(0 <= index && index < size_ && data_);
  return load_number(dtype_, data(), index);
}

int64_t Tensor::integer_at(int64_t index) const {
  JUMAR_ASSERT(0 <= index && index < size_ && data_);
  return load_integer(dtype_, data(), index);
}

std::string_view Tensor::string_at(int64_t index) const {
  expect(DType::String);
  JUMAR_ASSERT(0 <= index && index < size_ && data_);
  const auto* offsets = static_cast<const int64_t*>(data_.get());
  const auto* text = reinterpret_cast<const char*>(offsets + size_ + 1);
  return {text + offsets[index], text + offsets[index + 1]};
}

Tensor Tensor::reshaped(Dims shape) const {
  Tensor result(dtype_, std::move(shape), data_);
  if (result.size_ != size_) fail(ErrorCode::InvalidArgument, "cannot reshape {} to {}", describe(), result.describe());
  return result;
}

Tensor Tensor::clone() const { return data_ ? copy_of(dtype_, shape_, {data(), byte_size()}) : *this; }

std::string Tensor::describe() const { return fmt::format("{}[{}]", name_of(dtype_), fmt::join(shape_, ",")); }

bool Tensor::operator==(const Tensor& other) const {
  if (dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  if (size_ == 0 || data_ == other.data_) return true;
  return data_ && other.data_ && byte_size() == other.byte_size() &&
         std::memcmp(data(), other.data(), byte_size()) == 0;
}

void Tensor::expect(DType dtype) const {
  if (dtype != dtype_) fail(ErrorCode::InvalidArgument, "{} does not hold {}", describe(), name_of(dtype));
  if (!has_data()) fail(ErrorCode::InvalidArgument, "this {} has no data that the host can read", describe());
}

}  // namespace jumar
