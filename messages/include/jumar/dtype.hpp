#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include <jumar/error.hpp>

namespace jumar {

/// Element types, numbered as in ONNX's TensorProto.DataType.
enum class DType : uint8_t {
  Undefined = 0,
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  String = 8,
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  C64 = 14,
  C128 = 15,
  BF16 = 16,
  F8E4M3FN = 17,
  F8E4M3FNUZ = 18,
  F8E5M2 = 19,
  F8E5M2FNUZ = 20,
  U4 = 21,
  I4 = 22,
  F4E2M1 = 23,
  F8E8M0 = 24,
  U2 = 25,
  I2 = 26,
};

/// Bits per element; 0 for strings. Types under 8 bits are packed, with the first element in the lowest bits.
JUMAR_API int bits_of(DType dtype);
JUMAR_API bool is_float(DType dtype);
/// False for Bool.
JUMAR_API bool is_integer(DType dtype);
JUMAR_API bool is_signed(DType dtype);
/// NumPy's and ml_dtypes' name, such as "float32" or "float8_e4m3fn".
JUMAR_API std::string_view name_of(DType dtype);
JUMAR_API std::optional<DType> dtype_named(std::string_view name);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::F32 : DType::F64;
  } else {
    static_assert(std::is_integral_v<T>, "not an element type");
    switch (sizeof(T)) {
      case 1: return std::is_signed_v<T> ? DType::I8 : DType::U8;
      case 2: return std::is_signed_v<T> ? DType::I16 : DType::U16;
      case 4: return std::is_signed_v<T> ? DType::I32 : DType::U32;
      default: return std::is_signed_v<T> ? DType::I64 : DType::U64;
    }
  }
}

}  // namespace jumar
