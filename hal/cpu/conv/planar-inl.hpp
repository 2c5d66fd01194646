// What the kernels share whose vectors lie along the lines of one channel.
// Highway compiles this header once for each instruction set.
#if defined(JUMAR_PLANAR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_PLANAR_INL
#undef JUMAR_PLANAR_INL
#else
#define JUMAR_PLANAR_INL
#endif

#include "hal/cpu/epilogue/tail-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

/// The length of a buffer for one line. It holds the pads, and a whole vector of windows past the line's end.
inline int64_t padded_line_length(const WindowAxis& wide) {
  return round_up(std::max(wide.input, wide.source(wide.output + kWidth, wide.taps)) + wide.pad, kWidth);
}

/// Loads a vector of elements that lie `stride` apart in such a buffer.
HWY_INLINE Floats load_spaced(const float* from, int64_t stride) {
  if (stride == 1) return hn::LoadU(kFloats, from);
  if (stride == 2) return hn::ConcatEven(kFloats, hn::LoadU(kFloats, from + kWidth), hn::LoadU(kFloats, from));
  const auto offsets = hn::Mul(hn::Iota(kIntegers, 0), hn::Set(kIntegers, static_cast<int32_t>(stride)));
  return hn::GatherIndex(kFloats, from, offsets);
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
