// Turning sums into bytes. Highway compiles this header once for each instruction set.
#if defined(JUMAR_TUNED_REQUANTIZE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_TUNED_REQUANTIZE_INL
#undef JUMAR_TUNED_REQUANTIZE_INL
#else
#define JUMAR_TUNED_REQUANTIZE_INL
#endif

#include "hal/cpu/epilogue/tail-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

/// Adding it rounds a small float to a whole number, which the last bits then hold.
constexpr float kRounder = 0x1.8p23F;

struct Rounder {
  HWY_INLINE explicit Rounder(const Quantizer& to)
      : divides(to.step != 1),
        step(hn::Set(kFloats, to.step)),
        low(hn::Set(kFloats, to.low - to.zero)),
        high(hn::Set(kFloats, to.high - to.zero)),
        zero(hn::Set(kIntegers, static_cast<int32_t>(to.zero))) {}

  /// The quantised value, less its zero point, plus kRounder. `steps` is the input divided by the step.
  HWY_INLINE Floats rounded(Floats steps) const {
    return hn::Add(hn::Min(hn::Max(steps, low), high), hn::Set(kFloats, kRounder));
  }

  HWY_INLINE void store(Floats steps, uint8_t* to, int64_t count) const {
    const auto bytes =
        hn::TruncateTo(kBytes, hn::BitCast(kBits, hn::Add(hn::BitCast(kIntegers, rounded(steps)), zero)));
    if (HWY_LIKELY(count >= kWidth)) return hn::StoreU(bytes, kBytes, to);
    hn::StoreN(bytes, kBytes, to, count);
  }

  HWY_INLINE void store_four(Floats a, Floats b, Floats c, Floats d, uint8_t* to) const {
    const hn::Repartition<uint16_t, FloatTag> halves;
    const hn::Repartition<uint8_t, FloatTag> bytes;
    const auto pair = [&](Floats first, Floats second) HWY_ATTR {
      return hn::OrderedTruncate2To(halves, hn::BitCast(kBits, rounded(first)), hn::BitCast(kBits, rounded(second)));
    };
    const auto zeros = hn::Set(bytes, static_cast<uint8_t>(hn::GetLane(zero)));
    hn::StoreU(hn::Add(hn::OrderedTruncate2To(bytes, pair(a, b), pair(c, d)), zeros), bytes, to);
  }

  HWY_INLINE Floats divided(Floats x) const { return divides ? hn::Div(x, step) : x; }

  bool divides;
  Floats step;
  Floats low;
  Floats high;
  hn::Vec<hn::RebindToSigned<FloatTag>> zero;
};

/// One vector of an operand that has a value for each column, or zeros if the tail has no such operand.
HWY_INLINE Floats per_column(const void* values, int64_t column, int64_t lanes) {
  return values ? load_some(static_cast<const float*>(values) + column, lanes) : hn::Zero(kFloats);
}

/// For a tail that `only_requantizes`, on sums that are still in registers. They hold the bits of integers, for the
/// first `rows` and `columns` from this place in the tail's matrix.
template <int kRows, int kVectors>
HWY_INLINE void requantize(const Floats (&sums)[kRows][kVectors], const IntegerTail& tail, int64_t row, int64_t rows,
                           int64_t column, int64_t columns) {
  const Rounder output(*tail.steps->quantizer);
  Floats offsets[kVectors];
  Floats scales[kVectors];
  Floats biases[kVectors];
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    const int64_t lanes = v + 1 < kVectors ? kWidth : columns - v * kWidth;
    offsets[v] = per_column(tail.offset, column + v * kWidth, lanes);
    scales[v] = per_column(tail.scale, column + v * kWidth, lanes);
    biases[v] = per_column(tail.floats.bias, column + v * kWidth, lanes);
  }
  const auto steps = [&](int r, int v) HWY_ATTR {
    const auto sum = hn::Add(hn::BitCast(kIntegers, sums[r][v]), hn::BitCast(kIntegers, offsets[v]));
    return hn::MulAdd(hn::ConvertTo(kFloats, sum), scales[v], biases[v]);
  };
  const int64_t stride = tail.stride;
  uint8_t* out = static_cast<uint8_t*>(tail.out) + row * stride + column;
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r, out += stride) {
    if (HWY_UNLIKELY(r >= rows)) continue;
    if constexpr (kVectors == 4) {
      if (HWY_LIKELY(columns == 4 * kWidth)) {
        output.store_four(steps(r, 0), steps(r, 1), steps(r, 2), steps(r, 3), out);
        continue;
      }
    }
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      output.store(steps(r, v), out + v * kWidth, v + 1 < kVectors ? kWidth : columns - v * kWidth);
    }
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
