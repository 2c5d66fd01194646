#include "hal/cpu/logits/logits.hpp"

#include <algorithm>
#include <cmath>

#include "hal/cpu/simd/dispatch.hpp"
#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/logits/logits.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/tile/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> kFloats;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
/// Floats are summed in runs of this length, and the runs in a double.
constexpr size_t kRunLength = 1024;

/// The vector at `index`, with minus infinity past the end.
HWY_INLINE hn::Vec<decltype(kFloats)> load(std::span<const float> values, size_t index) {
  if (HWY_LIKELY(index + kLanes <= values.size())) return hn::LoadU(kFloats, &values[index]);
  return hn::LoadNOr(hn::Set(kFloats, -INFINITY), kFloats, &values[index], values.size() - index);
}

int64_t index_of_largest(std::span<const float> values) {
  auto most = hn::Set(kFloats, -INFINITY);
  auto has_nan = hn::MaskFalse(kFloats);
  for (size_t i = 0; i < values.size(); i += kLanes) {
    const auto loaded = load(values, i);
    most = hn::Max(most, loaded);
    has_nan = hn::Or(has_nan, hn::IsNaN(loaded));
  }
  if (!hn::AllFalse(kFloats, has_nan)) return -1;
  most = hn::MaxOfLanes(kFloats, most);
  for (size_t i = 0; i < values.size(); i += kLanes) {
    const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Eq(load(values, i), most));
    if (lane >= 0) return static_cast<int64_t>(i) + lane;
  }
  return -1;
}

double exponentiate(std::span<const float> logits, float largest, float scale, float* weights) {
  double total = 0;
  for (size_t run = 0; run < logits.size(); run += kRunLength) {
    auto sum = hn::Zero(kFloats);
    for (size_t i = run; i < std::min(run + kRunLength, logits.size()); i += kLanes) {
      const auto shifted = hn::Sub(load(logits, i), hn::Set(kFloats, largest));
      const auto powers = exp(kFloats, hn::Mul(shifted, hn::Set(kFloats, scale)));
      hn::StoreN(powers, kFloats, weights + i, std::min(kLanes, logits.size() - i));
      sum = hn::Add(sum, powers);
    }
    total += hn::ReduceSum(kFloats, sum);
  }
  return total;
}

int64_t indices_from(std::span<const float> values, float threshold, int32_t* indices) {
  int64_t count = 0;
  for (size_t i = 0; i < values.size(); i += kLanes) {
    if (hn::AllFalse(kFloats, hn::Ge(load(values, i), hn::Set(kFloats, threshold)))) continue;
    for (size_t index = i; index < std::min(i + kLanes, values.size()); ++index) {
      if (values[index] >= threshold) indices[count++] = static_cast<int32_t>(index);
    }
  }
  return count;
}

}  // namespace

static LogitFunctions exported() { return {index_of_largest, exponentiate, indices_from}; }

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

const LogitFunctions& logit_functions() {
  static const LogitFunctions functions = JUMAR_BEST_VERSION();
  return functions;
}

}  // namespace jumar::hal::cpu
#endif
