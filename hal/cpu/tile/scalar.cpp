#include <cmath>
#include <numbers>

#include "hal/cpu/tile/routines.hpp"
#include "messages/values/fail.hpp"
#include "messages/values/numeric.hpp"

namespace jumar::hal::cpu {
namespace {

template <class T>
T& element(const Plane& plane, const Slot* slots, int64_t row, int64_t column) {
  return *offset_by(row_of<T>(plane, slots, row), column * plane.column);
}

template <class Out, class In, class Function>
void map(const Step& step, const Slot* slots, Extent extent, Function function) {
  const int64_t in_stride = step.in[0].column;
  const int64_t out_stride = step.out.column;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const In* in = row_of<const In>(step.in[0], slots, row);
    Out* out = row_of<Out>(step.out, slots, row);
    for (int64_t i = 0; i < extent.columns; ++i) {
      *offset_by(out, i * out_stride) = function(*offset_by(in, i * in_stride));
    }
  }
}

template <double (*kFunction)(double)>
void unary(const Step& step, const Slot* slots, Extent extent) {
  map<double, double>(step, slots, extent, kFunction);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return (x < 0 ? 0 : x) + std::log1p(std::exp(-std::abs(x))); }
double gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
double gelu_tanh(double x) { return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }

template <class T, T (*kFunction)(T, T)>
void binary(const Step& step, const Slot* slots, Extent extent) {
  const int64_t a_stride = step.in[0].column;
  const int64_t b_stride = step.in[1].column;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const T* a = row_of<const T>(step.in[0], slots, row);
    const T* b = row_of<const T>(step.in[1], slots, row);
    T* out = row_of<T>(step.out, slots, row);
    for (int64_t i = 0; i < extent.columns; ++i) {
      out[i] = kFunction(*offset_by(a, i * a_stride), *offset_by(b, i * b_stride));
    }
  }
}

/// Dividing the lowest integer by -1 traps.
template <class T>
bool is_minus_one(T x) {
  return std::is_signed_v<T> && x == static_cast<T>(-1);
}

template <class T>
T quotient(T a, T b) {
  if (is_minus_one(b)) return static_cast<T>(0 - static_cast<uint64_t>(a));
  return b == 0 ? 0 : a / b;
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 || is_minus_one(b) ? 0 : a % b;
  }
}

template <class T>
T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  if constexpr (std::is_floating_point_v<T>) {
    if (rest == 0) return std::copysign(rest, b);
  }
  return rest != 0 && (rest < T{0}) != (b < T{0}) ? rest + b : rest;
}

template <class T>
T integer_power(T base, T exponent) {
  if (exponent < T{0}) return base == 1 || is_minus_one(base) ? (exponent % 2 == 0 ? 1 : base) : 0;
  uint64_t result = 1;
  for (auto factor = static_cast<uint64_t>(base); exponent != 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 != 0) result *= factor;
  }
  return static_cast<T>(result);
}

template <class T>
T shift_left(T x, T bits) {
  return static_cast<uint64_t>(bits) < 8 * sizeof(T) ? static_cast<T>(static_cast<uint64_t>(x) << bits) : 0;
}

template <class T>
T shift_right(T x, T bits) {
  if (static_cast<uint64_t>(bits) < 8 * sizeof(T)) return x >> bits;
  return x < T{0} ? static_cast<T>(-1) : 0;
}

template <class T>
T wrap_index(T index, T size) {
  const T wrapped = index < T{0} ? index + size : index;
  if (static_cast<uint64_t>(wrapped) >= static_cast<uint64_t>(size)) [[unlikely]] {
    fail(ErrorCode::InvalidArgument, "the index {} is out of range for an axis of size {}", T{index}, T{size});
  }
  return wrapped;
}

template <class T>
Routine binary_in(BinaryOp op) {
  if (op == BinaryOp::Fmod) return binary<T, truncated_remainder<T>>;
  if (op == BinaryOp::Mod) return binary<T, floored_remainder<T>>;
  if constexpr (std::is_integral_v<T>) {
    if (op == BinaryOp::Div) return binary<T, quotient<T>>;
    if (op == BinaryOp::Pow) return binary<T, integer_power<T>>;
    if (op == BinaryOp::ShiftLeft) return binary<T, shift_left<T>>;
    if (op == BinaryOp::ShiftRight) return binary<T, shift_right<T>>;
    if (op == BinaryOp::WrapIndex) return binary<T, wrap_index<T>>;
  } else if constexpr (std::is_same_v<T, double>) {
    if (op == BinaryOp::Pow) return binary<T, pow>;
  }
  return nullptr;
}

template <class T>
void decode(const Step& step, const Slot* slots, Extent extent) {
  map<float, T>(step, slots, extent, [&](T bits) { return decode_float(step.dtype, bits); });
}

template <class T>
void encode(const Step& step, const Slot* slots, Extent extent) {
  map<T, double>(step, slots, extent, [&](double x) { return static_cast<T>(encode_float(step.dtype, x, step.mode)); });
}

/// An element that is only moved. A complex number is aligned to its parts.
template <int kWidth>
using Bytes = std::array<std::byte, kWidth>;

template <int kWidth>
struct Copy {
  static void run(const Step& step, const Slot* slots, Extent extent) {
    map<Bytes<kWidth>, Bytes<kWidth>>(step, slots, extent, [](Bytes<kWidth> x) { return x; });
  }
};

template <int kWidth>
struct Pick {
  static void run(const Step& step, const Slot* slots, Extent extent) {
    const int64_t column_stride = step.in[0].column;
    const int64_t index_stride = step.in[1].column;
    const int64_t row_stride = step.row_stride;
    for (int64_t row = 0; row < extent.rows; ++row) {
      const auto* in = row_of<const Bytes<kWidth>>(step.in[0], slots, row);
      const auto* chosen = row_of<const int64_t>(step.in[1], slots, row);
      auto* out = row_of<Bytes<kWidth>>(step.out, slots, row);
      for (int64_t i = 0; i < extent.columns; ++i) {
        out[i] = *offset_by(in, i * column_stride + *offset_by(chosen, i * index_stride) * row_stride);
      }
    }
  }
};

template <template <int> class Mover>
Routine of_width(int width) {
  switch (width) {
    case 1: return Mover<1>::run;
    case 2: return Mover<2>::run;
    case 4: return Mover<4>::run;
    case 8: return Mover<8>::run;
    default: return Mover<16>::run;
  }
}

int64_t counted(const Plane& plane, const Slot* slots, int64_t row, int64_t column) {
  return slots[plane.slot] + row * plane.row + column * plane.column;
}

template <bool kGathers>
void unpack(const Step& step, const Slot* slots, Extent extent) {
  const int bits = bits_of(step.dtype);
  const auto* bytes = row_of<const uint8_t>(step.in[2], slots);
  for (int64_t row = 0; row < extent.rows; ++row) {
    auto* out = row_of<uint8_t>(step.out, slots, row);
    const int64_t first = counted(step.in[0], slots, row, 0);
    const int64_t stride = step.in[0].column;
    for (int64_t i = 0; i < extent.columns; ++i) {
      int64_t index = first + i * stride;
      if (kGathers) index += element<const int64_t>(step.in[1], slots, row, i) * step.row_stride;
      out[i] = (bytes[(index * bits) >> 3] >> ((index * bits) & 7)) & ((1 << bits) - 1);
    }
  }
}

void pack(const Step& step, const Slot* slots, Extent extent) {
  const DType raw = bits_of(step.dtype) == 4 ? DType::U4 : DType::U2;
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t i = 0; i < extent.columns; ++i) {
      store_integer(raw, row_of<void>(step.in[2], slots), counted(step.out, slots, row, i),
                    element<const uint8_t>(step.in[0], slots, row, i));
    }
  }
}

}  // namespace

Routine scalar_unary(UnaryOp op) {
  using enum UnaryOp;
  switch (op) {
    case Exp: return unary<exp>;
    case Expm1: return unary<expm1>;
    case Log: return unary<log>;
    case Log1p: return unary<log1p>;
    case Erf: return unary<erf>;
    case Sin: return unary<sin>;
    case Cos: return unary<cos>;
    case Tan: return unary<tan>;
    case Asin: return unary<asin>;
    case Acos: return unary<acos>;
    case Atan: return unary<atan>;
    case Sinh: return unary<sinh>;
    case Cosh: return unary<cosh>;
    case Tanh: return unary<tanh>;
    case Asinh: return unary<asinh>;
    case Acosh: return unary<acosh>;
    case Atanh: return unary<atanh>;
    case Sigmoid: return unary<sigmoid>;
    case Softplus: return unary<softplus>;
    case Gelu: return unary<gelu>;
    case GeluTanh: return unary<gelu_tanh>;
    default: return nullptr;
  }
}

Routine scalar_binary(BinaryOp op, DType lane) {
  switch (lane) {
    case DType::F32: return binary_in<float>(op);
    case DType::F64: return binary_in<double>(op);
    case DType::I32: return binary_in<int32_t>(op);
    case DType::I64: return binary_in<int64_t>(op);
    default: return binary_in<uint64_t>(op);
  }
}

Routine scalar_decode(int width) { return width == 1 ? decode<uint8_t> : decode<uint16_t>; }
Routine scalar_encode(int width) { return width == 1 ? encode<uint8_t> : encode<uint16_t>; }
Routine scalar_copy(int width) { return of_width<Copy>(width); }
Routine scalar_gather(int width) { return of_width<Pick>(width); }
Routine scalar_unpack(bool gathers) { return gathers ? unpack<true> : unpack<false>; }
Routine scalar_pack() { return pack; }

}  // namespace jumar::hal::cpu
