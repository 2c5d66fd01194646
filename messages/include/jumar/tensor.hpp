#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include <jumar/dtype.hpp>

namespace jumar {

using Dims = std::vector<int64_t>;

constexpr int kMaxRank = 32;
constexpr int64_t kMaxTensorBytes = int64_t{1} << 36;

/// The product of `dims`. Throws for a negative size, an overflow or a rank past kMaxRank.
JUMAR_API int64_t element_count(std::span<const int64_t> dims);
/// The bytes that `count` elements fill. Throws past kMaxTensorBytes.
JUMAR_API size_t byte_count(DType dtype, int64_t count);

/// A dense row-major array in host memory. Copies share their bytes.
/// Strings are stored as size() + 1 int64 offsets, then the text that they index.
class JUMAR_API Tensor {
 public:
  Tensor() = default;
  /// Uninitialised storage, aligned to 64 bytes. Strings start empty.
  Tensor(DType dtype, Dims shape);
  /// Shares `data`, without a copy. A null `data` gives a tensor that has only a type and a shape.
  Tensor(DType dtype, Dims shape, std::shared_ptr<void> data);

  /// Points at `data`, which the caller keeps alive.
  static Tensor borrow(DType dtype, Dims shape, const void* data);
  /// Copies `bytes`, whose length must fit the shape.
  static Tensor copy_of(DType dtype, Dims shape, std::span<const std::byte> bytes);
  static Tensor zeros(DType dtype, Dims shape);
  static Tensor of_strings(Dims shape, std::span<const std::string> strings);
  template <class T>
  static Tensor of(Dims shape, const std::vector<T>& values) {
    return copy_of(dtype_of<T>(), std::move(shape), std::as_bytes(std::span(values)));
  }

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return size_; }
  size_t byte_size() const;
  bool has_data() const { return data_ != nullptr || size_ == 0; }
  std::byte* data() const { return static_cast<std::byte*>(data_.get()); }
  const std::shared_ptr<void>& storage() const { return data_; }

  /// The elements. Throws unless T is the element type.
  template <class T>
  std::span<T> values() const {
    expect(dtype_of<std::remove_const_t<T>>());
    return {static_cast<T*>(data_.get()), static_cast<size_t>(size_)};
  }
  /// One element of any real type, converted.
  double number_at(int64_t index) const;
  int64_t integer_at(int64_t index) const;
  std::string_view string_at(int64_t index) const;

  Tensor reshaped(Dims shape) const;
  Tensor clone() const;
  /// Such as "float32[1,3,224,224]".
  std::string describe() const;

  /// Equal in type, shape and bytes.
  bool operator==(const Tensor& other) const;

 private:
  void expect(DType dtype) const;

  DType dtype_ = DType::Undefined;
  Dims shape_;
  int64_t size_ = 0;
  std::shared_ptr<void> data_;
};

enum class ValueKind : uint8_t { Tensor, Sequence, Optional, Map };

/// What a graph takes and gives: a tensor, or a sequence, optional or map.
struct Value {
  Value() = default;
  Value(Tensor tensor) : tensor(std::move(tensor)) {}
  Value(ValueKind kind, std::vector<Value> items) : kind(kind), items(std::move(items)) {}

  ValueKind kind = ValueKind::Tensor;
  Tensor tensor;
  /// A sequence's elements, an optional's none or one, or a map's two rank-1 tensors of keys and values.
  std::vector<Value> items;
};

/// An attribute of an ONNX node.
using Attribute = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>, std::vector<float>,
                               std::vector<std::string>>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

}  // namespace jumar
