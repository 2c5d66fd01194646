#include <algorithm>
#include <functional>
#include <limits>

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
  switch (tensor.shape.size()) {
    case 3: tensor.format = Format::NCL; break;
    case 4: tensor.format = Format::NCHW; break;
    default: tensor.format = Format::NCDHW;
  }
  return tensor;
}

/// Whether an average pool must round its output's size up.
bool rounds_up(const std::vector<Axis>& axes) {
  return !std::ranges::all_of(axes, [](const Axis& axis) { return axis.fits(axis.before); });
}

/// Whether aclnnMaxPool or aclnnAvgPool2d takes the pool.
bool has_pool_operator(const Pool& pool, const std::vector<Axis>& axes) {
  if (axes.size() > 2) return false;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    if (axis.dilation != 1) return false;
    if (pool.kind == Pool::Kind::Max) {
      if (!axis.fits(axis.least_after()) || axis.before + axis.least_after() > axis.kernel) return false;
      continue;
    }
    if (pool.kind == Pool::Kind::MeanWithPads && pool.pads_after[i] != axis.before) return false;
    if (axis.before > axis.kernel / 2 || (rounds_up(axes) && !axis.fits_rounded_up())) return false;
  }
  return true;
}

/// Both operators convert their input to the cube's layout, which they can do only from NCHW.
void call_pool_operator(Lowering& to, const Pool& pool, std::vector<Axis> axes) {
  axes.insert(axes.begin(), 2 - axes.size(), Axis());
  const auto image = [&](const AclTensor& tensor, int64_t Axis::* size) {
    return as_image(reshaped(tensor, {tensor.shape[0], tensor.shape[1], axes[0].*size, axes[1].*size}));
  };
  const AclTensor x = image(to.in(0), &Axis::input);
  const AclTensor y = image(to.out(), &Axis::output);
  Dims padding = each(axes, &Axis::before);
  if (pool.kind == Pool::Kind::Max) {
    constexpr int64_t kExplicitPadding = 0;
    constexpr int64_t kRoundDown = 0;
    for (const Axis& axis : axes) padding.push_back(axis.least_after());
    to.call("MaxPool", x, each(axes, &Axis::kernel), each(axes, &Axis::stride), kExplicitPadding, padding,
            each(axes, &Axis::dilation), kRoundDown, y);
  } else {
    constexpr int64_t kUsualDivisor = 0;
    to.call("AvgPool2d", x, each(axes, &Axis::kernel), each(axes, &Axis::stride), padding, rounds_up(axes),
            pool.kind == Pool::Kind::MeanWithPads, kUsualDivisor, kKeepType, y);
  }
}

/// The maximum or the sum of each window of `x`. It pads `x`, and then reduces overlapping views of it, axis by axis.
AclTensor reduce_windows(Lowering& to, const AclTensor& x, const std::vector<Axis>& axes, bool maximum) {
  Dims shape = x.shape;
  Dims start(2, 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    shape[i + 2] += axes[i].before + axes[i].least_after();
    start.push_back(axes[i].before);
  }
  AclTensor rest = x;
  if (shape != x.shape) {
    rest = to.temporary(x.dtype, shape);
    to.call("InplaceFillScalar", rest, scalar(x, maximum ? -std::numeric_limits<double>::infinity() : 0));
    to.call("InplaceCopy", window_of(rest, start, x.shape), x);
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    const int64_t outer = element_count(std::span(shape).first(i + 2));
    const int64_t inner = element_count(std::span(shape).subspan(i + 3));
    AclTensor windows = rest;
    windows.shape = {outer, axis.output, axis.kernel, inner};
    windows.strides = {shape[i + 2] * inner, axis.stride * inner, axis.dilation * inner, 1};
    rest = to.temporary(x.dtype, {outer, axis.output, 1, inner});
    if (maximum) {
      to.call("Amax", windows, Dims{2}, true, rest);
    } else {
      to.call("ReduceSum", windows, Dims{2}, true, acl_type(x.dtype), rest);
    }
    shape[i + 2] = axis.output;
  }
  return reshaped(rest, shape);
}

/// How many elements each window of a mean counts, found as the sums over an image of ones.
AclTensor count_in_windows(Lowering& to, const Pool& pool, std::vector<Axis> axes, DType dtype) {
  Dims shape = {1, 1};
  for (size_t i = 0; i < axes.size(); ++i) {
    if (pool.kind == Pool::Kind::MeanWithPads) {
      axes[i].input += axes[i].before + pool.pads_after[i].value();
      axes[i].before = 0;
    }
    shape.push_back(axes[i].input);
  }
  const AclTensor ones = to.temporary(dtype, shape);
  to.call("InplaceFillScalar", ones, scalar(ones, 1));
  return reduce_windows(to, ones, axes, false);
}

}  // namespace

void lower_convolution(Lowering& to, const Conv& conv, const AclTensor& weights, const AclTensor& bias) {
  AclTensor x = to.in(0);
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
    to.call("ConstantPadNd", x, border, scalar(x, 0), padded);
    x = padded;
    padding.assign(axes.size(), 0);
  }
  const AclTensor filter = weights.is_tiled() ? weights : as_image(weights);
  to.call("Convolution", as_image(x), filter, bias, each(axes, &Axis::stride), padding, each(axes, &Axis::dilation),
          conv.transposed, output_padding, conv.groups, as_image(to.out()), kKeepType);
}

void lower(Lowering& to, const Conv& conv) { lower_convolution(to, conv, to.in(1), {}); }

void lower(Lowering& to, const Pool& pool) {
  const AclTensor x = to.in(0);
  const AclTensor y = to.out();
  const std::vector<Axis> axes = axes_of(x.shape, y.shape, pool.kernel, pool.window);
  const auto is_plain = [](const Axis& axis) { return axis.before >= 0 && axis.input > 0; };
  if (!to.require(std::ranges::all_of(axes, is_plain), "it with negative padding or no elements")) return;
  if (!to.require(is_float(x.dtype), "it on integers")) return;
  if (has_pool_operator(pool, axes)) return call_pool_operator(to, pool, axes);
  if (pool.kind == Pool::Kind::Max) return to.call("InplaceCopy", y, reduce_windows(to, x, axes, true));

  // A sum of 16-bit floats could overflow.
  const DType working = x.dtype == DType::F64 ? DType::F64 : DType::F32;
  const AclTensor sums = reduce_windows(to, converted(to, x, working), axes, false);
  const AclTensor counts = count_in_windows(to, pool, axes, working);
  const AclTensor means = y.dtype == working ? y : to.temporary(working, y.shape);
  to.call("Div", sums, counts, means);
  if (y.dtype != working) convert(to, means, y);
}

}  // namespace jumar::hal::ascend
