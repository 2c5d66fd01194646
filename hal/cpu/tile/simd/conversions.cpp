// clang-format off
#include "hal/cpu/simd/targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tile/simd/conversions.cpp"
#include <hwy/foreach_target.h>
// clang-format on

#include "hal/cpu/tile/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

template <class D>
struct ConvertTo {
  template <class V>
  HWY_INLINE hn::Vec<D> operator()(V x) const {
    using From = hn::TFromV<V>;
    using To = hn::TFromD<D>;
    if constexpr (sizeof(To) == sizeof(From)) {
      return hn::ConvertTo(D(), x);
    } else if constexpr (sizeof(To) > sizeof(From)) {
      return hn::PromoteTo(D(), x);
    } else if constexpr (std::is_unsigned_v<To>) {
      return hn::TruncateTo(D(), x);
    } else {
      return hn::DemoteTo(D(), x);
    }
  }
};

template <class From, class To>
void convert(const Step& step, const Slot* slots, Extent extent) {
  using Widest = hn::ScalableTag<std::conditional_t<(sizeof(From) > sizeof(To)), From, To>>;
  using D = hn::Rebind<To, Widest>;
  map_rows<1>(D(), step, slots, extent, ConvertTo<D>(), RowReader<hn::Rebind<From, Widest>>(step.in[0], slots));
}

template <class T>
void count(const Step& step, const Slot* slots, Extent extent) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const Plane& counter = step.in[0];
  const auto ramp = hn::Mul(hn::Iota(d, 0), hn::Set(d, static_cast<T>(counter.column)));
  const auto advance = hn::Set(d, static_cast<T>(counter.column * kLanes));
  for (int64_t row = 0; row < extent.rows; ++row) {
    T* out = row_of<T>(step.out, slots, row);
    auto values = hn::Add(ramp, hn::Set(d, static_cast<T>(slots[counter.slot] + row * counter.row)));
    int64_t i = 0;
    for (; i + kLanes <= extent.columns; i += kLanes, values = hn::Add(values, advance)) hn::StoreU(values, d, out + i);
    hn::StoreN(values, d, out + i, extent.columns - i);
  }
}

constexpr int pair(DType from, DType to) { return static_cast<int>(from) * 256 + static_cast<int>(to); }

}  // namespace

Routine count_routine(DType lane) { return lane == DType::I32 ? count<int32_t> : count<int64_t>; }

Routine convert_routine(DType from, DType to) {
  using enum DType;
  switch (pair(from, to)) {
    case pair(U8, I32): return convert<uint8_t, int32_t>;
    case pair(I8, I32): return convert<int8_t, int32_t>;
    case pair(U16, I32): return convert<uint16_t, int32_t>;
    case pair(I16, I32): return convert<int16_t, int32_t>;
    case pair(U32, I64): return convert<uint32_t, uint64_t>;
    case pair(BF16, F32): return convert<hwy::bfloat16_t, float>;

    case pair(I32, U8):
    case pair(I32, I8): return convert<uint32_t, uint8_t>;
    case pair(I32, U16):
    case pair(I32, I16): return convert<uint32_t, uint16_t>;
    case pair(I64, U32):
    case pair(I64, I32): return convert<uint64_t, uint32_t>;
#if !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX2  // without F16C, Highway loses infinity and NaN
    case pair(F16, F32): return convert<hwy::float16_t, float>;
    case pair(F32, F16): return convert<float, hwy::float16_t>;
#endif
    case pair(F32, BF16): return convert<float, hwy::bfloat16_t>;

    case pair(I32, I64): return convert<int32_t, int64_t>;
    case pair(I32, F32): return convert<int32_t, float>;
    case pair(I32, F64): return convert<int32_t, double>;
    case pair(I64, F32): return convert<int64_t, float>;
    case pair(I64, F64): return convert<int64_t, double>;
    case pair(U64, F32): return convert<uint64_t, float>;
    case pair(U64, F64): return convert<uint64_t, double>;
    case pair(F32, I32): return convert<float, int32_t>;
    case pair(F32, F64): return convert<float, double>;
    case pair(F64, F32): return convert<double, float>;
    case pair(F64, I64): return convert<double, int64_t>;
    case pair(F64, U64): return convert<double, uint64_t>;
    default: return nullptr;
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
