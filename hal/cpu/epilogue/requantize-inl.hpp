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
        least_byte(static_cast<uint8_t>(static_cast<int>(to.low))),
        least_step(static_cast<int16_t>(to.low - to.zero)),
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
#if HWY_TARGET == HWY_AVX3
    // Counted from the lowest value, packing with saturation does the lower clamp. It interleaves blocks of four bytes.
    const hn::RebindToSigned<decltype(halves)> shorts;
    const auto whole = [&](Floats x) HWY_ATTR { return decltype(zero){_mm512_cvtps_epi32(hn::Min(high, x).raw)}; };
    const auto pair = [&](Floats first, Floats second) HWY_ATTR {
      return hn::SaturatedSub(hn::ReorderDemote2To(shorts, whole(first), whole(second)), hn::Set(shorts, least_step));
    };
    const auto packed = hn::Add(hn::ReorderDemote2To(bytes, pair(a, b), pair(c, d)), hn::Set(bytes, least_byte));
    HWY_ALIGN static constexpr int32_t kOrder[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const auto ordered = hn::TableLookupLanes(hn::BitCast(kIntegers, packed), hn::SetTableIndices(kIntegers, kOrder));
    hn::StoreU(hn::BitCast(bytes, ordered), bytes, to);
#else
    const auto pair = [&](Floats first, Floats second) HWY_ATTR {
      return hn::OrderedTruncate2To(halves, hn::BitCast(kBits, rounded(first)), hn::BitCast(kBits, rounded(second)));
    };
    const auto zeros = hn::Set(bytes, static_cast<uint8_t>(hn::GetLane(zero)));
    hn::StoreU(hn::Add(hn::OrderedTruncate2To(bytes, pair(a, b), pair(c, d)), zeros), bytes, to);
#endif
  }

  HWY_INLINE Floats divided(Floats x) const { return divides ? hn::Div(x, step) : x; }

  bool divides;
  uint8_t least_byte;
  int16_t least_step;
  Floats step;
  Floats low;
  Floats high;
  hn::Vec<hn::RebindToSigned<FloatTag>> zero;
};

/// The tail of a residual block: it rounds the sums to bytes, adds other bytes, perhaps clamps, and rounds again.
class ByteAddition {
 public:
  static bool is_all_of(const IntegerTail& tail) {
    const Tail& steps = *tail.steps;
    if (!steps.round_trip || !steps.residual_bytes || !steps.quantizer) return false;
    const Quantizer& down = steps.round_trip->down;
    const Activation& activation = steps.activation;
    const bool only_clamps = activation == Activation{.low = activation.low, .high = activation.high};
    return only_clamps && activation.low <= activation.high && down.step == 1 &&
           down.zero == steps.round_trip->up.zero && steps.quantizer->step > 0;
  }

  HWY_INLINE explicit ByteAddition(const Tail& steps)
      : output(with_clamp(*steps.quantizer, steps.activation)),
        down_(steps.round_trip->down),
        trip_scale_(hn::Set(kFloats, steps.round_trip->up.scale)),
        read_(*steps.residual_bytes),
        residual_scale_(hn::Set(kFloats, steps.residual_bytes->scale)) {}

  /// Takes scaled and biased sums, and gives what `output` stores.
  HWY_INLINE Floats operator()(Floats sums, const uint8_t* residual, int64_t lanes) const {
    const Floats own = hn::Mul(hn::Round(hn::Min(hn::Max(sums, down_.low), down_.high)), trip_scale_);
    return hn::Div(hn::MulAdd(read_(residual, lanes), residual_scale_, own), output.step);
  }

  Rounder output;

 private:
  /// Quantising keeps the order of values, so a clamp before it only narrows its range.
  static HWY_INLINE Quantizer with_clamp(const Quantizer& to, const Activation& clamp) {
    const auto quantized = [&](float x) HWY_ATTR {
      const float steps = std::clamp(x / to.step, to.low - to.zero, to.high - to.zero);
      return (steps + kRounder) - kRounder + to.zero;
    };
    return {to.step, to.zero, quantized(clamp.low), quantized(clamp.high)};
  }

  Rounder down_;
  Floats trip_scale_;
  ByteReader read_;
  Floats residual_scale_;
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
