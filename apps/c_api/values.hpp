#pragma once

#include <memory>
#include <vector>

#include <jumar/tensor.hpp>

#include "memory.hpp"

/// Copies share their elements, as a binding and the caller's own value must.
struct OrtValue {
  /// Has no value, as an empty optional.
  OrtValue() = default;
  /// Shares the bytes of `value`, but for strings. An optional gives its content.
  explicit OrtValue(jumar::Value value);

  bool has_value() const { return content.kind != jumar::ValueKind::Optional; }
  /// These two throw for another kind of value.
  const jumar::Tensor& tensor() const;
  std::vector<std::string>& texts() const;
  /// The value as a request takes it.
  jumar::Value to_jumar() const;

  /// Of a string tensor, this holds only the type and the shape.
  jumar::Value content{jumar::ValueKind::Optional, {}};
  /// A string tensor's elements. The caller changes them one by one, which Jumar's packed strings do not allow.
  std::shared_ptr<std::vector<std::string>> strings;
  OrtMemoryInfo memory;
};

namespace jumar::c_api {

/// A value in an array that the caller gave.
inline const OrtValue& value_at(const OrtValue* const* values, size_t index) {
  require(values != nullptr, "a required array is null");
  return from_c<const OrtValue&>(values[index]);
}

/// A copy that shares no bytes with `value`.
Value clone(const Value& value);
/// Writes `from` over the elements of a tensor of the same type and shape.
void copy_into(const Tensor& from, const OrtValue& to);

}  // namespace jumar::c_api
