// clang-format off
#include "hal/cpu/simd/targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tile/simd/functions.cpp"
#include <hwy/foreach_target.h>
// clang-format on

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>

#include "hal/cpu/tile/math-inl.hpp"
#include "hal/cpu/tile/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr size_t kLanes = hn::MaxLanes(d);
constexpr float kLargest = std::numeric_limits<float>::max();
constexpr float kSmallest = std::numeric_limits<float>::min();

/// `result`, with the lanes outside `valid` computed by `exact`.
HWY_NOINLINE V patched(V result, hn::Mask<D> valid, V x, V y, float (*exact)(float, float)) {
  float results[kLanes], keep[kLanes], xs[kLanes], ys[kLanes];
  hn::StoreU(result, d, results);
  hn::StoreU(hn::IfThenElseZero(valid, hn::Set(d, 1.0F)), d, keep);
  hn::StoreU(x, d, xs);
  hn::StoreU(y, d, ys);
  for (size_t i = 0; i < kLanes; ++i) {
    if (keep[i] == 0) results[i] = exact(xs[i], ys[i]);
  }
  return hn::LoadU(d, results);
}

HWY_INLINE hn::Mask<D> between(V x, float low, float high) {
  return hn::And(hn::Ge(x, hn::Set(d, low)), hn::Le(x, hn::Set(d, high)));
}

template <float (*kExact)(float)>
float of_first(float x, float /*y*/) {
  return kExact(x);
}

/// Highway's functions hold over a range; the C library does the rest.
template <float (*kExact)(float)>
HWY_INLINE V within(V x, float low, float high, V result) {
  const auto valid = between(x, low, high);
  return HWY_LIKELY(hn::AllTrue(d, valid)) ? result : patched(result, valid, x, x, of_first<kExact>);
}

HWY_INLINE V log_of(V x) {
  const auto zero = hn::Eq(x, hn::Zero(d));  // common, and also what fills a row's last vector
  const V safe = hn::IfThenElse(zero, hn::Set(d, 1.0F), x);
  return hn::IfThenElse(zero, hn::Neg(hn::Inf(d)), within<logf>(safe, kSmallest, kLargest, hn::Log(d, safe)));
}

template <UnaryOp kOp>
HWY_INLINE V evaluate(V x) {
  using enum UnaryOp;
  constexpr float kTurns = 39000;
  if constexpr (kOp == Exp) return exp(d, x);
  if constexpr (kOp == Sigmoid) return sigmoid(d, x);
  if constexpr (kOp == Tanh) return tanh(d, x);
  if constexpr (kOp == Erf) return erf(d, x);
  if constexpr (kOp == Gelu) return gelu(d, x);
  if constexpr (kOp == GeluTanh) return gelu_tanh(d, x);
  if constexpr (kOp == Log) return log_of(x);
  if constexpr (kOp == Softplus) return hn::Add(relu(d, x), hn::Log1p(d, exp(d, hn::Neg(hn::Abs(x)))));
  if constexpr (kOp == Expm1) return within<expm1f>(x, -kLargest, 88, hn::Expm1(d, x));
  if constexpr (kOp == Log1p) return within<log1pf>(x, -0.99F, 1e30F, hn::Log1p(d, x));
  if constexpr (kOp == Sin) return within<sinf>(x, -kTurns, kTurns, hn::Sin(d, x));
  if constexpr (kOp == Cos) return within<cosf>(x, -kTurns, kTurns, hn::Cos(d, x));
  if constexpr (kOp == Tan) return within<tanf>(x, -kTurns, kTurns, hn::Div(hn::Sin(d, x), hn::Cos(d, x)));
  if constexpr (kOp == Asin) return within<asinf>(x, -1, 1, hn::Asin(d, x));
  if constexpr (kOp == Acos) return within<acosf>(x, -1, 1, hn::Acos(d, x));
  if constexpr (kOp == Atan) return within<atanf>(x, -1e30F, 1e30F, hn::Atan(d, x));
  if constexpr (kOp == Sinh) return within<sinhf>(x, -80, 80, hn::Sinh(d, x));
  if constexpr (kOp == Asinh) return within<asinhf>(x, -1e18F, 1e18F, hn::Asinh(d, x));
  if constexpr (kOp == Acosh) return within<acoshf>(x, 1, 1e18F, hn::Acosh(d, x));
  if constexpr (kOp == Atanh) return within<atanhf>(x, -0.999F, 0.999F, hn::Atanh(d, x));
  if constexpr (kOp == Cosh) {
    const V half = hn::Set(d, 0.5F);
    const V rising = exp(d, hn::Abs(x));
    return within<coshf>(x, -80, 80, hn::MulAdd(half, rising, hn::Div(half, rising)));
  }
}

template <UnaryOp kOp>
struct Inlined {
  HWY_INLINE V operator()(V x) const { return evaluate<kOp>(x); }
};

template <UnaryOp kOp>
void common(const Step& step, const Slot* slots, Extent extent) {
  map_rows<kCheapUnroll>(d, step, slots, extent, Inlined<kOp>(), RowReader<D>(step.in[0], slots));
}

template <UnaryOp kOp>
HWY_NOINLINE V called(V x) {
  return evaluate<kOp>(x);
}

HWY_NOINLINE void map_call(const Step& step, const Slot* slots, Extent extent, V (*function)(V)) {
  map_rows<1>(d, step, slots, extent, function, RowReader<D>(step.in[0], slots));
}

template <UnaryOp kOp>
void rare(const Step& step, const Slot* slots, Extent extent) {
  map_call(step, slots, extent, called<kOp>);
}

/// In F64, where the logarithm's error stays below an F32's ulp after the multiplication.
HWY_NOINLINE V power_of(V x, V y) {
  const hn::Repartition<double, D> wide;
  const hn::Half<D> half;
  const auto low = hn::Mul(hn::PromoteLowerTo(wide, y), hn::Log(wide, hn::PromoteLowerTo(wide, x)));
  const auto high = hn::Mul(hn::PromoteUpperTo(wide, y), hn::Log(wide, hn::PromoteUpperTo(wide, x)));
  const auto limit = hn::Set(wide, 200.0);
  const V result = hn::Combine(d, hn::DemoteTo(half, hn::Exp(wide, hn::Min(high, limit))),
                               hn::DemoteTo(half, hn::Exp(wide, hn::Min(low, limit))));
  const auto valid = hn::And(between(x, kSmallest, kLargest), hn::IsFinite(y));
  return hn::AllTrue(d, valid) ? result : patched(result, valid, x, y, powf);
}

void power(const Step& step, const Slot* slots, Extent extent) {
  map_rows<1>(d, step, slots, extent, power_of, RowReader<D>(step.in[0], slots), RowReader<D>(step.in[1], slots));
}

}  // namespace

Routine power_routine() { return power; }

Routine function_routine(UnaryOp op) {
  using enum UnaryOp;
  switch (op) {
    case Exp: return common<Exp>;
    case Sigmoid: return common<Sigmoid>;
    case Tanh: return common<Tanh>;
    case Erf: return common<Erf>;
    case Gelu: return common<Gelu>;
    case GeluTanh: return common<GeluTanh>;
    case Log: return rare<Log>;
    case Softplus: return rare<Softplus>;
    case Expm1: return rare<Expm1>;
    case Log1p: return rare<Log1p>;
    case Sin: return rare<Sin>;
    case Cos: return rare<Cos>;
    case Tan: return rare<Tan>;
    case Asin: return rare<Asin>;
    case Acos: return rare<Acos>;
    case Atan: return rare<Atan>;
    case Sinh: return rare<Sinh>;
    case Cosh: return rare<Cosh>;
    case Asinh: return rare<Asinh>;
    case Acosh: return rare<Acosh>;
    case Atanh: return rare<Atanh>;
    default: return nullptr;
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
