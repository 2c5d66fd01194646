#include <array>

#include <jumar/dtype.hpp>

namespace jumar {
namespace {

enum class Family : uint8_t { Other, Float, Signed, Unsigned };

struct Traits {
  std::string_view name;
  int bits;
  Family family;
};

// In DType's order.
constexpr std::array<Traits, 27> kTraits = {{
    {"undefined", 0, Family::Other},       {"float32", 32, Family::Float},
    {"uint8", 8, Family::Unsigned},        {"int8", 8, Family::Signed},
    {"uint16", 16, Family::Unsigned},      {"int16", 16, Family::Signed},
    {"int32", 32, Family::Signed},         {"int64", 64, Family::Signed},
    {"string", 0, Family::Other},          {"bool", 8, Family::Other},
    {"float16", 16, Family::Float},        {"float64", 64, Family::Float},
    {"uint32", 32, Family::Unsigned},      {"uint64", 64, Family::Unsigned},
    {"complex64", 64, Family::Other},      {"complex128", 128, Family::Other},
    {"bfloat16", 16, Family::Float},       {"float8_e4m3fn", 8, Family::Float},
    {"float8_e4m3fnuz", 8, Family::Float}, {"float8_e5m2", 8, Family::Float},
    {"float8_e5m2fnuz", 8, Family::Float}, {"uint4", 4, Family::Unsigned},
    {"int4", 4, Family::Signed},           {"float4_e2m1fn", 4, Family::Float},
    {"float8_e8m0fnu", 8, Family::Float},  {"uint2", 2, Family::Unsigned},
    {"int2", 2, Family::Signed},
}};

const Traits& traits_of(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  return kTraits[index < kTraits.size() ? index : 0];
}

}  // namespace

int bits_of(DType dtype) { return traits_of(dtype).bits; }
bool is_float(DType dtype) { return traits_of(dtype).family == Family::Float; }
bool is_integer(DType dtype) {
  return traits_of(dtype).family == Family::Signed || traits_of(dtype).family == Family::Unsigned;
}
bool is_signed(DType dtype) {
  return traits_of(dtype).family == Family::Signed || (is_float(dtype) && dtype != DType::F8E8M0);
}
std::string_view name_of(DType dtype) { return traits_of(dtype).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t index = 1; index < kTraits.size(); ++index) {
    if (kTraits[index].name == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

}  // namespace jumar
