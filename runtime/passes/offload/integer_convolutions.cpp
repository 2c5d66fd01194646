#include <algorithm>

#include "runtime/ir/operands.hpp"
#include "runtime/passes/layout/channels_last.hpp"
#include "runtime/passes/offload/rules.hpp"

// An NPU's convolution of bytes rounds its sums to 16 bits, while its matmul gives them exactly. So each window of the
// image is copied to a row, and the rows are multiplied by the weights.

namespace jumar::offloading {
namespace {

/// F32 sums this many products of two bytes exactly.
constexpr int64_t kMaxExactFloatDepth = (1 << 24) / (255 * 255);

/// The channels-last `x`, padded with `fill` so that every window lies inside it.
Var padded_for(const Window& window, const Dims& taps, Var x, Var fill, const Shape& result) {
  Pad pad{Shape(x.rank())};
  Shape shape = x.shape();
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    const Size& before = window.pads_before[axis];
    const Size reach = (result[axis + 1] - 1) * window.strides[axis] + (taps[axis] - 1) * window.dilations[axis] + 1;
    if (before == 0 && x.builder->symbols().less_or_equal(reach, shape[axis + 1])) continue;
    pad.before[axis + 1] = before;
    shape[axis + 1] = max(reach, shape[axis + 1] + before);
  }
  return shape == x.shape() ? x : x.builder->add(std::move(pad), {x, fill}, {x.dtype(), std::move(shape)});
}

/// Views the padded `x` as [N, windows..., taps..., C]. Each spatial axis is walked twice: by window, and by tap.
Var windows_of(const Window& window, const Dims& taps, Var x, const Shape& result) {
  View view{.start = Shape(x.rank())};
  Shape shape;
  const auto walk = [&](int source, int64_t step, const Size& size) {
    view.source.push_back(source);
    view.step.push_back(step);
    shape.push_back(size);
  };
  const auto axes = static_cast<int>(taps.size());
  walk(0, 1, x.dim(0));
  for (int axis = 0; axis < axes; ++axis) walk(axis + 1, window.strides[axis], result[axis + 1]);
  for (int axis = 0; axis < axes; ++axis) {
    if (taps[axis] > 1) walk(axis + 1, window.dilations[axis], taps[axis]);
  }
  walk(axes + 1, 1, x.dim(-1));
  return ops::view(x, std::move(view), std::move(shape));
}

Var as_matmul(const Conv& conv, Var x, std::span<const Var> inputs, const Shape& result, const OffloadTarget& target) {
  const Var w = inputs[1];
  const Size rows = product(std::span(result).first(result.size() - 1));
  const Size depth = product(std::span(w.shape()).subspan(1));
  const Size& channels = w.dim(0);
  const auto may_crop = [](const Size& pad) { return pad.lower_bound() < 0; };
  if (std::ranges::any_of(conv.window.pads_before, may_crop)) return {};
  if (!takes_signed_product(target, *x.builder, {rows, depth}, {depth, channels}, {rows, channels})) return {};

  const Var x_zero_point = inputs.size() > 2 ? inputs[2] : ops::scalar_like(x, 0);
  const Var w_zero_point = inputs.size() > 2 ? inputs[3] : ops::scalar_like(w, 0);
  const Dims taps = evaluate({w.shape().begin() + 2, w.shape().end()});
  const Var windows = windows_of(conv.window, taps, padded_for(conv.window, taps, x, x_zero_point, result), result);
  // The result keeps its spatial axes, so that no reshape comes between the product and its bias.
  Shape as_rows = result;
  as_rows.back() = depth;
  const Var columns = ops::swap_axes(ops::reshape(ops::move_axis(w, 1, -1), {channels, depth}), 0, 1);
  return ops::matmul(ops::reshape(windows, as_rows), columns, x_zero_point, w_zero_point);
}

/// Groups are too thin for a matmul, and their sums are small enough to be exact in F32.
Var as_float_convolution(const Conv& conv, std::span<const Var> inputs, const Type& result,
                         const OffloadTarget& target) {
  const Var w = inputs[1];
  if (product(std::span(w.shape()).subspan(1)).value() > kMaxExactFloatDepth) return {};
  Var w_zero_point;
  if (inputs.size() > 2) {
    Shape by_channel(w.rank(), 1);
    by_channel[0] = inputs[3].type().elements();
    w_zero_point = ops::reshape(inputs[3], by_channel);
  }
  const Var x = ops::minus_zero_point(inputs[0], inputs.size() > 2 ? inputs[2] : Var(), DType::F32);
  const Var sums = add_if_taken(target, conv, {x, ops::minus_zero_point(w, w_zero_point, DType::F32)},
                                {DType::F32, result.shape}, {});
  return sums ? ops::cast(sums, DType::I32) : Var();
}

/// The node's Conv, if it is an ordinary one of bytes whose weights have fixed sizes.
const Conv* integer_convolution(const Node& node, std::span<const Var> inputs) {
  const auto* conv = node.as<Conv>();
  if (!conv || conv->transposed || !is_byte(inputs[0].dtype())) return nullptr;
  return std::ranges::all_of(inputs[1].shape(), &Size::is_constant) ? conv : nullptr;
}

}  // namespace

Graph lower_integer_convolutions(const Graph& graph, const PassContext& context, const OffloadTarget& target) {
  ChannelsLast layout(graph, [&](const Node& node, Var x, std::span<const Var> inputs, const Shape& result) {
    const Conv* conv = integer_convolution(node, inputs);
    return conv && conv->groups == 1 ? as_matmul(*conv, x, inputs, result, target) : Var();
  });
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) {
    const Conv* conv = integer_convolution(node, inputs);
    if (conv && conv->groups > 1) {
      return replace_with(as_float_convolution(*conv, inputs, graph.type(node.outputs[0]), target));
    }
    return layout(builder, node, inputs);
  });
}

}  // namespace jumar::offloading
