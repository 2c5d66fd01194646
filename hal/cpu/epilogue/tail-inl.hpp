// Highway compiles this header once for each instruction set.
#if defined(JUMAR_TUNED_TAIL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_TUNED_TAIL_INL
#undef JUMAR_TUNED_TAIL_INL
#else
#define JUMAR_TUNED_TAIL_INL
#endif

#include "hal/cpu/simd/dispatch.hpp"
#include "hal/cpu/tile/math-inl.hpp"
#include "hal/cpu/tuned.hpp"

// Register tiles stay in registers only if the loops over them are unrolled.
#define JUMAR_UNROLLED HWY_UNROLL(64)

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

using FloatTag = hn::CappedTag<float, kPanelColumns>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag kFloats;
constexpr hn::RebindToSigned<FloatTag> kIntegers;
constexpr hn::RebindToUnsigned<FloatTag> kBits;
constexpr hn::Rebind<uint8_t, FloatTag> kBytes;
constexpr int64_t kWidth = hn::MaxLanes(kFloats);

/// Loads `count` elements, or a whole vector if there are more.
HWY_INLINE Floats load_some(const float* from, int64_t count) {
  return HWY_LIKELY(count >= kWidth) ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, count);
}

HWY_INLINE void store_some(Floats value, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kWidth)) return hn::StoreU(value, kFloats, to);
  hn::StoreN(value, kFloats, to, count);
}

/// Reads bytes as a Dequantizer says, but for its scale.
struct ByteReader {
  HWY_INLINE explicit ByteReader(const Dequantizer& from)
      : flip(hn::Set(kBits, 0x4B000000U | (from.is_signed ? 0x80 : 0))),  // the bits of 2^23, whose last place is 1
        zero(hn::Set(kFloats, 0x1p23F + from.zero + (from.is_signed ? 128.0F : 0.0F))) {}

  HWY_INLINE Floats operator()(const uint8_t* bytes, int64_t count) const {
    const auto loaded = HWY_LIKELY(count >= kWidth) ? hn::LoadU(kBytes, bytes) : hn::LoadN(kBytes, bytes, count);
    return hn::Sub(hn::BitCast(kFloats, hn::Xor(hn::PromoteTo(kBits, loaded), flip)), zero);
  }

  hn::Vec<hn::RebindToUnsigned<FloatTag>> flip;
  Floats zero;
};

constexpr float kLog2E = 1.44269504F;

/// Within 2e-7. AVX-512 scales by any power in one instruction, infinite ones too, so it takes half of exp's time.
HWY_INLINE Floats power_of_two(Floats x) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) {
    const Floats fraction = hn::Sub(x, hn::Floor(x));
    return hn::MulByFloorPow2(
        polynomial(kFloats, fraction, 0.00186713052F, 0.00901702885F, 0.0557999127F, 0.240164444F, 0.693151295F, 1.0F),
        x);
  }
  return exp(kFloats, hn::Mul(x, hn::Set(kFloats, 1 / kLog2E)));
}

/// An activation, split into a clamp for sums that are still in registers, or else a pass over the stored block.
struct SplitActivation {
  explicit SplitActivation(const Activation* activation) {
    if (!activation) return;
    clamps = *activation == Activation{.low = activation->low, .high = activation->high};
    if (!clamps) {
      later = activation;
      return;
    }
    low = activation->low;
    high = activation->high;
  }

  bool clamps = false;
  float low = Activation{}.low;
  float high = Activation{}.high;
  const Activation* later = nullptr;
};

void activate(const Activation& activation, const float* from, int64_t from_stride, float* to, int64_t to_stride,
              int64_t rows, int64_t columns);

HWY_INLINE void activate(const Activation& activation, float* values, int64_t count) {
  activate(activation, values, 0, values, 0, 1, count);
}

/// Takes a block of sums through `tail` to those rows and columns of its matrix. It may change `sums`, whose rows can
/// be read and written in whole vectors.
void finish_integers(const IntegerTail& tail, int32_t* sums, int64_t sums_stride, Range rows, Range columns);

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
