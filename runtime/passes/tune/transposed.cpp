#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/passes/tune/passes.hpp"

namespace jumar::tuning {
namespace {

/// A transposed convolution as plain ones, with a set of channels for each phase of the stride, and then a shuffle.
/// Where a stride does not divide the kernel, the first phases have a tap more, and so a convolution of their own.
class Phases {
 public:
  Phases(const PackedConv& work, Var x, const Shape& result) : work_(work), x_(x), result_(result), coarse_{x.dim(0)} {
    for (size_t axis = 0; axis < axes(); ++axis) {
      coarse_.push_back(ceil_div(result[axis + 1] + crop(axis), work.window.strides[axis]));
    }
  }

  static bool suits(const PackedConv& work) {
    for (size_t axis = 0; axis < work.kernel.size(); ++axis) {
      const Window& window = work.window;
      if (work.kernel[axis] < window.strides[axis] || window.dilations[axis] != 1 ||
          !window.pads_before[axis].is_constant()) {
        return false;
      }
    }
    return work.groups == 1 && work.arithmetic != Arithmetic::Int8;
  }

  /// Convolves, interleaves the phases and crops. With one spatial axis, the interleaving moves no element.
  Var lower(Var w) const {
    Shape fine = result_;
    Dims shuffle = {0};
    for (int64_t axis = 1; axis <= axes(); ++axis) {
      fine[axis] = coarse_[axis] * work_.window.strides[axis - 1];
      shuffle.insert(shuffle.end(), {axis, axes() + axis});
    }
    shuffle.push_back(2 * axes() + 1);
    Var y = ops::reshape(ops::transpose(split(work_, ops::swap_axes(w, 0, 1), 0), shuffle), fine);
    for (int64_t axis = 0; axis < axes(); ++axis) y = ops::slice(y, axis + 1, crop(axis), result_[axis + 1]);
    return y;
  }

 private:
  int64_t axes() const { return std::ssize(work_.kernel); }
  Size crop(size_t axis) const { return floor_mod(work_.window.pads_before[axis], work_.window.strides[axis]); }

  /// `w` is [phases..., M, C, taps...] for the axes before `axis`. Gives [N, coarse..., phases..., M].
  Var split(PackedConv plain, Var w, int64_t axis) const {
    if (axis == axes()) return convolve(std::move(plain), w);
    const int64_t stride = std::exchange(plain.window.strides[axis], 1);
    const int64_t longer = work_.kernel[axis] % stride;  // this many phases have one more tap
    const int64_t place = 2 * axis + 2;
    std::vector<Var> parts;
    for (const auto& [first, count] : {std::pair<int64_t, int64_t>(0, longer), {longer, stride - longer}}) {
      if (count == 0) continue;
      const int64_t taps = work_.kernel[axis] / stride + (first < longer ? 1 : 0);
      plain.kernel[axis] = taps;
      plain.window.pads_before[axis] = taps - 1 - floor_div(work_.window.pads_before[axis], stride);
      Dims sources;
      for (int64_t i = 0; i < count * taps; ++i) sources.push_back(first + i / taps + (taps - 1 - i % taps) * stride);
      const Var chosen = ops::gather(w, w.builder->constant(Tensor::of({count, taps}, sources)), place);
      parts.push_back(split(plain, ops::move_axis(chosen, place, axis), axis + 1));
    }
    return ops::concat(parts, 1 + axes() + axis);
  }

  Var convolve(PackedConv plain, Var w) const {
    const std::span<const Size> columns = std::span(w.shape()).first(axes() + 1);
    Shape weights(w.shape().begin() + axes(), w.shape().end());
    weights[0] = product(columns);
    Shape flat = coarse_;
    flat.push_back(weights[0]);
    Shape apart = coarse_;
    apart.insert(apart.end(), columns.begin(), columns.end());
    return ops::reshape(lower_forward(std::move(plain), x_, ops::reshape(w, weights), {}, flat), apart);
  }

  const PackedConv& work_;
  Var x_;
  const Shape& result_;
  Shape coarse_;  // the shape of the plain convolutions' results, without their channels
};

/// The plain convolutions multiply weights by zeros around the input, which a transposed one never does. An infinite
/// weight would make NaN there.
bool is_known_finite(Var w) {
  const Var floats = ops::cast(w, DType::F32);
  if (!floats.constant()) return false;
  const Tensor weights = floats.constant()->tensor();
  return std::ranges::all_of(weights.values<float>(), [](float weight) { return std::isfinite(weight); });
}

}  // namespace

Var lower_transposed(const PackedConv& work, Var x, Var w, const Shape& result) {
  return Phases::suits(work) && is_known_finite(w) ? Phases(work, x, result).lower(w) : Var();
}

}  // namespace jumar::tuning
