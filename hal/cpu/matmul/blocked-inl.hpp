// What the two kernels of BlockedMatMul share. Highway compiles this header once for each instruction set.
#if defined(JUMAR_TUNED_BLOCKED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_TUNED_BLOCKED_INL
#undef JUMAR_TUNED_BLOCKED_INL
#else
#define JUMAR_TUNED_BLOCKED_INL
#endif

#include "hal/cpu/epilogue/tail-inl.hpp"
#include "hal/cpu/matmul/blocked.hpp"
#include "hal/cpu/matmul/register_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

/// Loads weights as floats, and asks for those that come a while later.
template <class Stored>
HWY_INLINE Floats load_streamed(const Stored* place) {
  constexpr int64_t kBytesAhead = 10 << 10;
  __builtin_prefetch(reinterpret_cast<const char*>(place) + kBytesAhead);
  return load_weights<Stored>(place);
}

template <class Stored, int kVectors>
HWY_INLINE void load_row(const Word* row, int64_t lane, Floats (&to)[kVectors]) {
  const Stored* from = reinterpret_cast<const Stored*>(row) + lane;
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) to[v] = load_streamed(from + v * kWidth);
}

/// The scales of a block's columns from `lane` on.
template <int kVectors>
HWY_INLINE void load_scales(const Word* block, DType type, int64_t lane, Floats (&scales)[kVectors]) {
  if (type == DType::F32) {
    load_row<Word>(block, lane, scales);
  } else if (type == DType::BF16) {
    load_row<hwy::bfloat16_t>(block, lane, scales);
  } else {
    load_row<hwy::float16_t>(block, lane, scales);
  }
}

/// Stores a row of sums with their bias and residual. The activation is left to the caller.
template <int kVectors>
HWY_INLINE void store_sums(Floats (&sums)[kVectors], const TailOperands& tail, float* out, int64_t columns) {
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    const int64_t left = columns - v * kWidth;
    if (left <= 0) continue;
    if (tail.bias) sums[v] = hn::Add(sums[v], load_some(tail.bias + v * kWidth, left));
    if (tail.residual) sums[v] = hn::Add(sums[v], load_some(tail.residual + v * kWidth, left));
    store_some(sums[v], out + v * kWidth, left);
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
