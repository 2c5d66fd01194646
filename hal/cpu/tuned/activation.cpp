#include "hal/cpu/tuned/product_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tuned/activation.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/tuned/tail-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

template <class Function>
HWY_INLINE void map_block(float* data, int64_t stride, int64_t rows, int64_t columns, const Function& function) {
  if (stride == columns) columns *= std::exchange(rows, 1);
  const int64_t whole = columns / kWidth * kWidth;
  for (; rows > 0; --rows, data += stride) {
    for (int64_t i = 0; i < whole; i += kWidth) hn::StoreU(function(hn::LoadU(kFloats, data + i)), kFloats, data + i);
    if (whole == columns) continue;
    hn::StoreN(function(hn::LoadN(kFloats, data + whole, columns - whole)), kFloats, data + whole, columns - whole);
  }
}

}  // namespace

void activate(const Activation& activation, float* data, int64_t stride, int64_t rows, int64_t columns) {
  auto apply = [&, gated = activation.gated](auto function) HWY_ATTR {
    map_block(data, stride, rows, columns,
              [=](Floats x) HWY_ATTR { return gated ? hn::Mul(x, function(x)) : function(x); });
  };
  auto all = [](float value) HWY_ATTR { return hn::Set(kFloats, value); };
  using enum Activation::Function;
  switch (activation.function) {
    case Identity:
      return apply([scale = all(activation.scale), shift = all(activation.shift), low = all(activation.low),
                    high = all(activation.high)](Floats x)
                       HWY_ATTR { return clamped(hn::MulAdd(x, scale, shift), low, high); });
    case Leaky:
      return apply([slope = all(activation.slope)](Floats x)
                       HWY_ATTR { return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), hn::Mul(x, slope), x); });
    case Sigmoid:
      if (!activation.gated) return apply([](Floats x) HWY_ATTR { return sigmoid(kFloats, x); });
      return map_block(data, stride, rows, columns, [=](Floats x) HWY_ATTR {
        return hn::Div(x, hn::Add(all(1), power_of_two(hn::Mul(x, all(-kLog2E)))));
      });
    case Tanh: return apply([](Floats x) HWY_ATTR { return tanh(kFloats, x); });
    case Gelu: return apply([](Floats x) HWY_ATTR { return gelu(kFloats, x); });
    case GeluTanh: return apply([](Floats x) HWY_ATTR { return gelu_tanh(kFloats, x); });
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
