// Highway compiles this header once for each instruction set.
#if defined(JUMAR_TUNED_TAIL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_TUNED_TAIL_INL
#undef JUMAR_TUNED_TAIL_INL
#else
#define JUMAR_TUNED_TAIL_INL
#endif

#include "hal/cpu/tile/math-inl.hpp"
#include "hal/cpu/tuned/dispatch.hpp"
#include "hal/cpu/tuned/kernels.hpp"

// Register tiles stay in registers only if the loops over them are unrolled.
#define JUMAR_UNROLLED HWY_UNROLL(64)

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

using FloatTag = hn::CappedTag<float, kPanelColumns>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag kFloats;
constexpr int64_t kWidth = hn::MaxLanes(kFloats);

/// Loads `count` elements, or a whole vector if there are more.
HWY_INLINE Floats load_some(const float* from, int64_t count) {
  return HWY_LIKELY(count >= kWidth) ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, count);
}

HWY_INLINE void store_some(Floats value, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kWidth)) return hn::StoreU(value, kFloats, to);
  hn::StoreN(value, kFloats, to, count);
}

/// Keeps NaN. x86's minimum and maximum give their second operand where either is NaN; others promise nothing.
HWY_INLINE Floats clamped(Floats x, Floats low, Floats high) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET < HWY_EMU128) return hn::Min(high, hn::Max(low, x));
  return hn::IfThenElse(hn::Lt(high, x), high, hn::IfThenElse(hn::Lt(x, low), low, x));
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

struct Block {
  float* data;
  int64_t stride;
  int64_t rows;
  int64_t columns;
};

template <Activation::Function kFunction>
HWY_INLINE Floats evaluate_function(Floats x, Floats slope) {
  using enum Activation::Function;
  if constexpr (kFunction == Leaky) return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), hn::Mul(x, slope), x);
  if constexpr (kFunction == Sigmoid) return sigmoid(kFloats, x);
  if constexpr (kFunction == Tanh) return tanh(kFloats, x);
  if constexpr (kFunction == Gelu) return gelu(kFloats, x);
  if constexpr (kFunction == GeluTanh) return gelu_tanh(kFloats, x);
  return x;
}

template <Activation::Function kFunction, bool kPlain>
HWY_NOINLINE void activate_with(const Activation& activation, Block block) {
  const Floats scale = hn::Set(kFloats, activation.scale);
  const Floats shift = hn::Set(kFloats, activation.shift);
  const Floats slope = hn::Set(kFloats, activation.slope);
  const Floats low = hn::Set(kFloats, activation.low);
  const Floats high = hn::Set(kFloats, activation.high);
  const bool gated = activation.gated;
  for (int64_t row = 0; row < block.rows; ++row) {
    float* values = block.data + row * block.stride;
    for (int64_t left = block.columns; left > 0; left -= kWidth, values += kWidth) {
      const Floats x = load_some(values, left);
      const Floats y = kPlain ? evaluate_function<kFunction>(x, slope)
                              : clamped(evaluate_function<kFunction>(hn::MulAdd(x, scale, shift), slope), low, high);
      store_some(gated ? hn::Mul(x, y) : y, values, left);
    }
  }
}

inline void activate(const Activation& activation, const Block& block) {
  using enum Activation::Function;
  switch (activation.function) {
    case Identity: return activate_with<Identity, false>(activation, block);
    case Leaky: return activate_with<Leaky, true>(activation, block);
    case Sigmoid: return activate_with<Sigmoid, true>(activation, block);
    case Tanh: return activate_with<Tanh, true>(activation, block);
    case Gelu: return activate_with<Gelu, true>(activation, block);
    case GeluTanh: return activate_with<GeluTanh, true>(activation, block);
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
