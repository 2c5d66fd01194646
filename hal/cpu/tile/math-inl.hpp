// F32 functions on vectors, within a few ulp over the whole range; NaN and infinity propagate.
// Highway includes this once per target.
#if defined(JUMAR_TILE_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_TILE_MATH_INL
#undef JUMAR_TILE_MATH_INL
#else
#define JUMAR_TILE_MATH_INL
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Coefficients come highest first.
template <class D, class V, class... Rest>
HWY_INLINE V polynomial(D d, V x, float first, Rest... rest) {
  V sum = hn::Set(d, first);
  ((sum = hn::MulAdd(sum, x, hn::Set(d, rest))), ...);
  return sum;
}

template <class D, class V>
HWY_INLINE V relu(D d, V x) {
  return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(d)), x);
}

/// Keeps NaN. x86's minimum and maximum give their second operand where either is NaN; others promise nothing.
template <class V>
HWY_INLINE V clamped(V x, V low, V high) {
  if constexpr (HWY_ARCH_X86 && HWY_TARGET < HWY_EMU128) return hn::Min(high, hn::Max(low, x));
  // It raises first and caps second, so the result is `high` where the bounds cross, as Clip requires.
  const V raised = hn::IfThenElse(hn::Lt(x, low), low, x);
  return hn::IfThenElse(hn::Lt(high, raised), high, raised);
}

/// Highway's Exp stops at 104 and takes half as many instructions again.
template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  const V highest = hn::Set(d, 89.0F);
#if HWY_ARCH_X86
  const V bounded = hn::Min(highest, x);  // x86 gives its second operand if either is NaN
#else
  const V bounded = hn::IfThenElse(hn::Gt(x, highest), highest, x);
#endif
  const V rounder = hn::Set(d, 0x1.8p23F);
  const V twos = hn::Sub(hn::MulAdd(bounded, hn::Set(d, 1.44269504F), rounder), rounder);
  V rest = hn::NegMulAdd(twos, hn::Set(d, 0.693359375F), bounded);  // ln 2 in two parts, the first of few bits
  rest = hn::NegMulAdd(twos, hn::Set(d, -2.12194440e-4F), rest);
  const V series =
      polynomial(d, rest, 0.00138145594F, 0.00836873597F, 0.0416683899F, 0.166665205F, 0.499999934F, 1.0F, 1.0F);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const V scaled = hn::MulByFloorPow2(series, twos);
#else
  // In two halves, since the exponent may lie past a normal float's.
  const hn::RebindToSigned<D> integers;
  const auto exponent = hn::ConvertInRangeTo(integers, twos);
  const auto half = hn::ShiftRight<1>(exponent);
  const auto bias = hn::Set(integers, 127);
  const V first = hn::BitCast(d, hn::ShiftLeft<23>(hn::Add(half, bias)));
  const V second = hn::BitCast(d, hn::ShiftLeft<23>(hn::Add(hn::Sub(exponent, half), bias)));
  const V scaled = hn::Mul(hn::Mul(series, first), second);
#endif
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -104.0F)), scaled);
}

template <class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  return hn::Div(one, hn::Add(one, exp(d, hn::Neg(x))));
}

/// `estimate` of a function that rises to 1, and rounds to it where `x` is past `limit`.
template <class D, class V>
HWY_INLINE V saturated(D d, V estimate, V x, float limit) {
  const V one = hn::Set(d, 1.0F);
  return hn::IfThenElse(hn::Or(hn::Gt(estimate, one), hn::Gt(x, hn::Set(d, limit))), one, estimate);
}

// The ratios below are minimax fits of relative error 2e-8 up to their limits.

template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  const V size = hn::Abs(x);
  const V square = hn::Mul(x, x);
  const V above = polynomial(d, square, 1.33547333e-08F, 2.06091408e-05F, 0.00349559193F, 0.133810297F, 1.0F);
  const V below = polynomial(d, square, 7.77658954e-07F, 0.000328564085F, 0.025876997F, 0.467143446F, 1.0F);
  return hn::CopySignToAbs(saturated(d, hn::Div(hn::Mul(size, above), below), size, 9.0F), x);
}

template <class D, class V>
HWY_INLINE V erf_of_positive(D d, V x) {
  const V square = hn::Mul(x, x);
  const V above =
      polynomial(d, square, 2.06647155e-06F, 0.000285062561F, 0.00373835955F, 0.0526681244F, 0.189667135F, 1.12837911F);
  const V below = polynomial(d, square, 3.827002e-05F, 0.00115737948F, 0.0149143049F, 0.113819085F, 0.501420915F, 1.0F);
  return saturated(d, hn::Div(hn::Mul(x, above), below), x, 3.9F);
}

template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  return hn::CopySignToAbs(erf_of_positive(d, hn::Abs(x)), x);
}

template <class D, class V>
HWY_INLINE V gelu(D d, V x) {
  const V half = hn::Mul(x, hn::Set(d, 0.5F));
  const V size = hn::Abs(half);
  return hn::MulAdd(size, erf_of_positive(d, hn::Mul(size, hn::Set(d, 1.41421356F))), half);
}

/// (1 + tanh u) / 2 is the sigmoid of 2u.
template <class D, class V>
HWY_INLINE V gelu_tanh(D d, V x) {
  const V minus_two_u = hn::Mul(x, polynomial(d, hn::Mul(x, x), -0.0713548163F, -1.59576912F));
  return hn::Div(x, hn::Add(hn::Set(d, 1.0F), exp(d, minus_two_u)));
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
