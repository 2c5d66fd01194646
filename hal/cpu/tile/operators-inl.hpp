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
      if constexpr (hwy::IsFloat<hn::TFromV<V>>()) return hn::IfThenElse(hn::IsEitherNaN(a, b), hn::NaN(d), extreme);
      return extreme;
    }
  }
};

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
