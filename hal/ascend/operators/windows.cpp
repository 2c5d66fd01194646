#include <algorithm>
#include <functional>

#include "hal/ascend/operators/lowering.hpp"

// Convolution and pooling. Jumar's primitives leave the padding at the end to the output's shape; CANN wants it said.

namespace jumar::hal::ascend {
namespace {

/// One spatial axis of a sliding window.
struct Axis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;

  int64_t reach() const { return dilation * (kernel - 1) + 1; }
  /// The least padding at the end that gives the output's size.
  int64_t least_after() const { return std::max<int64_t>(0, (output - 1) * stride + reach() - input - before); }
  bool fits(int64_t after) const {
    const int64_t room = input + before + after - reach();
    return room >= 0 && room / stride + 1 == output;
  }
  /// Whether equal padding gives the output's size when it is rounded up, as in PyTorch.
  bool fits_rounded_up() const {
    const int64_t count = (input + 2 * before - reach() + stride - 1) / stride + 1;
    return output == ((count - 1) * stride >= input + before ? count - 1 : count);
  }
};

std::vector<Axis> axes_of(const Dims& input, const Dims& output, std::span<const int64_t> kernel,
                          const Window& window) {
  std::vector<Axis> axes;
  for (size_t i = 0; i < kernel.size(); ++i) {
    axes.push_back({input[i + 2], output[i + 2], kernel[i], window.strides[i], window.dilations[i],
                    window.pads_before[i].value()});
  }
  return axes;
}

template <class Field>
Dims each(const std::vector<Axis>& axes, Field field) {
  Dims values;
  for (const Axis& axis : axes) values.push_back(std::invoke(field, axis));
  return values;
}

AclTensor as_image(AclTensor tensor) {
  tensor.format = tensor.shape.size() == 3 ? Format::NCL : tensor.shape.size() == 4 ? Format::NCHW : Format::NCDHW;
  return tensor;
}

}  // namespace

void lower(Lowering& to, const Conv& conv, const AclTensor& bias) {
  AclTensor x = to.in(0);
  const AclTensor weights = to.in(1);
  if (!to.require(is_float(x.dtype), "it on integers") ||
      !to.require(x.shape.size() >= 3 && x.shape.size() <= 5, "it past three spatial axes") ||
      !to.require(element_count(x.shape) > 0 || element_count(to.out().shape) == 0, "it over no elements")) {
    return;
  }
  const std::vector<Axis> axes = axes_of(x.shape, to.out().shape, std::span(weights.shape).subspan(2), conv.window);
  Dims padding = each(axes, &Axis::before);
  Dims output_padding(axes.size());
  if (conv.transposed) {
    for (size_t i = 0; i < axes.size(); ++i) {
      const Axis& axis = axes[i];
      output_padding[i] = axis.output - ((axis.input - 1) * axis.stride - 2 * axis.before + axis.reach());
      to.require(axis.before >= 0 && output_padding[i] >= 0 && output_padding[i] < axis.stride,
                 "it with uneven padding");
    }
  } else if (!std::ranges::all_of(axes, [](const Axis& axis) { return axis.before >= 0 && axis.fits(axis.before); })) {
    Dims border;  // the last axis first
    Dims shape = x.shape;
    for (size_t i = axes.size(); i-- > 0;) {
      to.require(axes[i].before >= 0 && axes[i].fits(axes[i].least_after()), "it with negative padding");
      border.insert(border.end(), {axes[i].before, axes[i].least_after()});
      shape[i + 2] += std::max<int64_t>(0, axes[i].before) + axes[i].least_after();
    }
    const AclTensor padded = to.temporary(x.dtype, shape);
    to.call("ConstantPadNd", std::exchange(x, padded), border, AclScalar{DType::F32, 0}, padded);
    padding.assign(axes.size(), 0);
  }
  to.call("Convolution", as_image(x), as_image(weights), bias, each(axes, &Axis::stride), padding,
          each(axes, &Axis::dilation), conv.transposed, output_padding, conv.groups, as_image(to.out()), kKeepType);
}

void lower(Lowering& to, const Pool& pool) {
  const AclTensor x = to.in(0);
  const AclTensor y = to.out();
  std::vector<Axis> axes = axes_of(x.shape, y.shape, pool.kernel, pool.window);
  if (!to.require(axes.size() <= 2, "it past two spatial axes")) return;
  for (size_t i = 0; i < axes.size(); ++i) {
    to.require(axes[i].dilation == 1 && axes[i].before >= 0 && axes[i].input > 0, "it with dilation or no elements");
    to.require(pool.kind != Pool::Kind::MeanWithPads || pool.pads_after[i] == axes[i].before, "it with uneven padding");
  }
  axes.insert(axes.begin(), 2 - axes.size(), Axis());
  auto image = [&](const AclTensor& tensor, int64_t Axis::* size, Format format) {
    return dense(tensor.operand, tensor.dtype, {x.shape[0], x.shape[1], axes[0].*size, axes[1].*size}, format);
  };
  Dims padding = each(axes, &Axis::before);
  if (pool.kind == Pool::Kind::Max) {
    for (const Axis& axis : axes) {
      padding.push_back(axis.least_after());
      to.require(axis.fits(padding.back()) && axis.before + padding.back() <= axis.kernel, "it with this much padding");
    }
    return to.call("MaxPool", image(x, &Axis::input, Format::ND), each(axes, &Axis::kernel), each(axes, &Axis::stride),
                   int64_t{0}, padding, Dims{1, 1}, int64_t{0}, image(y, &Axis::output, Format::ND));
  }
  const bool round_up = !std::ranges::all_of(axes, [](const Axis& axis) { return axis.fits(axis.before); });
  for (const Axis& axis : axes) {
    to.require(axis.before <= axis.kernel / 2 && (!round_up || axis.fits_rounded_up()), "it with this padding");
  }
  to.call("AvgPool2d", image(x, &Axis::input, Format::NCHW), each(axes, &Axis::kernel), each(axes, &Axis::stride),
          padding, round_up, pool.kind == Pool::Kind::MeanWithPads, int64_t{0}, kKeepType,
          image(y, &Axis::output, Format::NCHW));
}

}  // namespace jumar::hal::ascend
