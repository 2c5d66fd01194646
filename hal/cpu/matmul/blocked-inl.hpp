// What the two kernels of BlockedMatMul share. Highway compiles this header once for each instruction set.
#if defined(JUMAR_TUNED_BLOCKED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_TUNED_BLOCKED_INL
#undef JUMAR_TUNED_BLOCKED_INL
#else
#define JUMAR_TUNED_BLOCKED_INL
#endif

#include "hal/cpu/epilogue/tail-inl.hpp"
#include "hal/cpu/matmul/blocked.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

/// Loads weights, and asks for those that come a while later.
HWY_INLINE Floats load_streamed(const Word* place) {
  constexpr int64_t kWordsAhead = 2560;
  __builtin_prefetch(place + kWordsAhead);
  return hn::LoadU(kFloats, place);
}

template <int kVectors>
HWY_INLINE void finish_row(Floats (&sums)[kVectors], const TailOperands& tail, float* out, int64_t columns) {
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    const int64_t left = columns - v * kWidth;
    if (left <= 0) continue;
    if (tail.bias) sums[v] = hn::Add(sums[v], load_some(tail.bias + v * kWidth, left));
    if (tail.residual) sums[v] = hn::Add(sums[v], load_some(tail.residual + v * kWidth, left));
    store_some(sums[v], out + v * kWidth, left);
  }
  if (tail.activation) activate(*tail.activation, out, columns);
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
