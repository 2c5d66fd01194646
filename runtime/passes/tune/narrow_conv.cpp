#include <utility>

#include "runtime/passes/tune/passes.hpp"

// A convolution with few output channels, such as the last layer of a network that makes an image, leaves most lanes of
// each vector empty. So each tap along the last axis gets channels of its own, and vector work adds the shifted
// results. The products are the same ones, so a NaN reaches no other pixels.

namespace jumar::tuning {
namespace {

/// Each tap is a load of the fused sum.
constexpr int64_t kMaxTaps = 16;
/// Adding up one element takes about as long as this many multiplications of vectors.
constexpr int64_t kCostOfAdding = 8;

bool is_worth_splitting(const PackedConv& work, Var w) {
  const int64_t taps = work.kernel.back();
  if (work.arithmetic == Arithmetic::Int8 || work.groups != 1 || work.window.strides.back() != 1) return false;
  if (taps == 1 || taps > kMaxTaps || 2 * w.dim(0).value() > kPanelColumns) return false;
  const int64_t columns = taps * w.dim(0).value();
  const int64_t depth = w.type().elements().value() / columns;
  const int64_t saved_vectors = taps - ceil_div(Size(columns), kPanelColumns).value();
  return depth * saved_vectors >= kCostOfAdding * columns;
}

}  // namespace

Var lower_narrow(PackedConv work, Var x, Var w, const Shape& result) {
  if (!is_worth_splitting(work, w)) return {};
  const int64_t taps = std::exchange(work.kernel.back(), 1);
  const int64_t dilation = std::exchange(work.window.dilations.back(), 1);
  const int64_t channels = w.dim(0).value();
  const size_t line_axis = result.size() - 2;

  Shape weights = w.shape();
  weights.front() = taps * channels;
  weights.back() = 1;
  Shape wide = result;
  wide[line_axis] = result[line_axis] + (taps - 1) * dilation;
  wide.back() = taps * channels;
  const Var by_tap = lower_forward(std::move(work), ops::cast(x, DType::F32),
                                   ops::reshape(ops::move_axis(w, -1, 0), weights), {}, wide);

  Var sum;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Var own_channels = ops::slice(by_tap, -1, tap * channels, channels);
    const Var part = ops::slice(own_channels, -2, tap * dilation, result[line_axis]);
    sum = sum ? sum + part : part;
  }
  return ops::cast(sum, x.dtype());
}

}  // namespace jumar::tuning
