// The binary operators that have a vector form. Highway includes this once per target.
#if defined(JUMAR_TILE_OPERATORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_TILE_OPERATORS_INL
#undef JUMAR_TILE_OPERATORS_INL
#else
#define JUMAR_TILE_OPERATORS_INL
#endif

#include "hal/cpu/tile/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

/// 1 where `mask` holds, else 0, as an integer in D's bits.
template <class D, class M>
HWY_INLINE hn::Vec<D> truth(D d, M mask) {
  return hn::IfThenElseZero(mask, hn::BitCast(d, hn::Set(hn::RebindToSigned<D>(), 1)));
}

template <BinaryOp kOp>
struct Operator {
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    using enum BinaryOp;
    const hn::DFromV<V> d;
    if constexpr (kOp == Add) return hn::Add(a, b);
    if constexpr (kOp == Sub) return hn::Sub(a, b);
    if constexpr (kOp == Mul) return hn::Mul(a, b);
    if constexpr (kOp == Div) return hn::Div(a, b);
    if constexpr (kOp == And) return hn::And(a, b);
    if constexpr (kOp == Or) return hn::Or(a, b);
    if constexpr (kOp == Xor) return hn::Xor(a, b);
    if constexpr (kOp == Equal) return truth(d, hn::Eq(a, b));
    if constexpr (kOp == Less) return truth(d, hn::Lt(a, b));
    if constexpr (kOp == LessOrEqual) return truth(d, hn::Le(a, b));
    if constexpr (kOp == Min || kOp == Max) {
      const V extreme = kOp == Min ? hn::Min(a, b) : hn::Max(a, b);
      if constexpr (hwy::IsFloat<hn::TFromV<V>>() && HWY_ARCH_X86) {  // x86 gives b if either is NaN
        return kOp == Min ? hn::MaskedMinOr(a, hn::Eq(a, a), a, b) : hn::MaskedMaxOr(a, hn::Eq(a, a), a, b);
      }
      if constexpr (hwy::IsFloat<hn::TFromV<V>>()) return hn::IfThenElse(hn::IsEitherNaN(a, b), hn::NaN(d), extreme);
      return extreme;
    }
  }
};

template <BinaryOp kOp, class D>
HWY_INLINE hn::Vec<D> identity(D d) {
  using T = hn::TFromD<D>;
  if constexpr (kOp == BinaryOp::Add) return hn::Zero(d);
  if constexpr (kOp == BinaryOp::Mul) return hn::Set(d, T{1});
  if constexpr (kOp == BinaryOp::Min) return hn::Set(d, hwy::PositiveInfOrHighestValue<T>());
  return hn::Set(d, hwy::NegativeInfOrLowestValue<T>());
}

/// Folds each of `count` vectors, at most as many as one has lanes, to a value. It spends them. Each round halves the
/// vectors, so that many rows share a shuffle; a row's result does not depend on its place.
template <BinaryOp kOp, class D>
HWY_INLINE void fold_each(D d, hn::Vec<D>* vectors, size_t count, hn::TFromD<D>* out) {
  constexpr size_t kLanes = hn::MaxLanes(d);
  auto pair = [d](hn::Vec<D> low, hn::Vec<D> high)
                  HWY_ATTR { return Operator<kOp>()(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low)); };
  size_t width = kLanes;
  for (size_t left = count; left > 1; left = (left + 1) / 2, width /= 2) {
    for (size_t k = 0; k < left; k += 2) vectors[k / 2] = pair(vectors[k], vectors[HWY_MIN(k + 1, left - 1)]);
  }
  hn::Vec<D> result = vectors[0];
  for (; width > 1; width /= 2) result = pair(result, result);
  if (count == 1) {
    *out = hn::GetLane(result);  // a later load can be served from this store, but not from a masked one
  } else {
    hn::StoreN(result, d, out, count);
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
