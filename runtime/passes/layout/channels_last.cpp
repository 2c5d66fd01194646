#include "runtime/passes/layout/channels_last.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "messages/plan/op_traits.hpp"
#include "runtime/ir/ops.hpp"

namespace jumar {
namespace {

template <class T>
std::vector<T> channels_last(std::vector<T> by_axis) {
  std::rotate(by_axis.begin() + 1, by_axis.begin() + 2, by_axis.end());
  return by_axis;
}

/// Where an axis of [N, C, spatial...] lies in [N, spatial..., C].
int moved_axis(int axis, int rank) {
  if (axis == 0) return 0;
  return axis == 1 ? rank - 1 : axis - 1;
}

/// Whether `view` only slices or repeats.
bool keeps_axes(const View& view) {
  if (view.source.size() != view.start.size()) return false;
  for (size_t axis = 0; axis < view.source.size(); ++axis) {
    if (view.source[axis] != axis && view.source[axis] >= 0) return false;
  }
  return true;
}

/// Whether `view` keeps the batch and the channels first and adds axes after them, as upsampling does to repeat pixels.
bool adds_pixel_axes(const View& view) {
  return view.source.size() > view.start.size() && view.source[0] == 0 && view.source[1] == 1;
}

/// For each value, whether a convolution or pool depends on it.
std::vector<bool> values_before_windows(const Graph& graph) {
  std::vector<bool> before(graph.values.size());
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (!node.as<Conv>() && !node.as<Pool>() &&
        std::ranges::none_of(node.outputs, [&](ValueId y) { return before[y]; }))
      continue;
    for (const ValueId input : node.inputs) before[input] = true;
  }
  return before;
}

/// ShuffleNet splits the channels into two axes, swaps those and joins them again. If `y` is the result of that, this
/// gives the value after the split.
Var split_of_channel_shuffle(Var y) {
  if (!y.made_by<Reshape>() || !y.operand(0).made_by<View>()) return {};
  const Var swapped = y.operand(0);
  const Var split = swapped.operand(0);
  if (!split.made_by<Reshape>() || split.operand(0).type() != y.type() || split.dtype() != y.dtype()) return {};
  if (split.rank() < 4 || split.dim(0) != y.dim(0) || split.dim(1) * split.dim(2) != y.dim(1)) return {};
  std::vector<int> source(split.rank());
  std::iota(source.begin(), source.end(), 0);
  Shape shape = split.shape();
  std::swap(source[1], source[2]);
  std::swap(shape[1], shape[2]);
  const View& view = *swapped.made_by<View>();
  const bool only_swaps = view.source == source && swapped.shape() == shape &&
                          std::ranges::all_of(view.step, [](int64_t step) { return step == 1; });
  return only_swaps ? split : Var();
}

/// Repeats `node` in channels-last, where `x` is the channels-last form of its first input. Null if it cannot.
Var follow(Builder& builder, const Node& node, Var x, std::span<const Var> inputs, const Type& result) {
  const int rank = result.rank();
  if (const auto* reduce = node.as<Reduce>()) {
    Reduce moved = *reduce;
    for (int& axis : moved.axes) axis = moved_axis(axis, rank);
    std::ranges::sort(moved.axes);
    return builder.add(std::move(moved), {x}, result);
  }
  if (const auto* view = node.as<View>()) {
    View moved{channels_last(view->source), channels_last(view->step), channels_last(view->start)};
    for (int& source : moved.source) {
      if (source >= 0) source = moved_axis(source, x.rank());
    }
    return ops::view(x, std::move(moved), result.shape);
  }
  if (const auto* pad = node.as<Pad>()) return builder.add(Pad{channels_last(pad->before)}, {x, inputs[1]}, result);
  if (const auto* softmax = node.as<Softmax>())
    return builder.add(Softmax{moved_axis(softmax->axis, rank)}, {x}, result);
  if (const auto* gather = node.as<Gather>(); gather && inputs[1].rank() == 1) {
    return builder.add(Gather{moved_axis(gather->axis, rank)}, {x, inputs[1]}, result);
  }
  const bool keeps_channels =
      x.dtype() == result.dtype && x.dim(0) == result.shape[0] && x.dim(-1) == result.shape.back();
  return node.as<Reshape>() && keeps_channels ? ops::reshape(x, result.shape) : Var();
}

}  // namespace

ChannelsLast::ChannelsLast(const Graph& graph, WindowLowering lower_window)
    : graph_(graph),
      lower_window_(std::move(lower_window)),
      before_window_(values_before_windows(graph)),
      has_windows_(std::ranges::count(before_window_, true) > 0),
      channels_last_(graph.values.size()) {}

Replacement ChannelsLast::operator()(Builder& builder, const Node& node, std::span<const Var> inputs) {
  const Type& result = graph_.type(node.outputs[0]);
  if (!has_windows_ || inputs.empty() || result.boxed() || result.rank() < 3) return std::nullopt;
  const Var moved = in_channels_last(builder, node, inputs, {result.dtype, channels_last(result.shape)});
  if (!moved) return std::nullopt;
  channels_last_[node.outputs[0]] = moved;
  return replace_with(ops::move_axis(moved, -1, 1));
}

Var ChannelsLast::in_channels_last(Builder& builder, const Node& node, std::span<const Var> inputs,
                                   const Type& result) const {
  const int rank = result.rank();
  auto moved = [&](size_t index) {
    return is_moved(node.inputs[index]) ? channels_last_[node.inputs[index]] : ops::move_axis(inputs[index], 1, -1);
  };
  auto on_all_moved = [&](Op op) {
    std::vector<Var> operands;
    for (size_t i = 0; i < inputs.size(); ++i) operands.push_back(moved(i));
    return builder.add(std::move(op), operands, {result})[0];
  };

  if (node.as<Conv>() || node.as<Pool>()) return lower_window_(node, moved(0), inputs, result.shape);
  if (has_trait(node.op, Trait::Elementwise)) {
    auto decides = [&](ValueId value) { return is_moved(value) && channels_last_[value].shape() == result.shape; };
    return std::ranges::any_of(node.inputs, decides) ? on_all_moved(node.op) : Var();
  }
  if (const auto* concat = node.as<Concat>()) {
    const bool any_moved = std::ranges::any_of(node.inputs, [&](ValueId value) { return is_moved(value); });
    return any_moved ? on_all_moved(Concat{moved_axis(concat->axis, rank)}) : Var();
  }
  if (const auto* view = node.as<View>(); view && !keeps_axes(*view) && !adds_pixel_axes(*view)) {
    // If this is the model's own transpose to channels-first, its input already is the channels-last form.
    const Var back = ops::move_axis(ops::view(inputs[0], *view, graph_.type(node.outputs[0]).shape), 1, -1);
    return back.made_by<View>() ? Var() : back;
  }
  if (const Var split = split_of_channel_shuffle(Var::of(graph_, node.outputs[0]));
      split && is_moved(split.operand(0).id)) {
    Shape shape = result.shape;
    shape.back() = split.dim(1);
    shape.push_back(split.dim(2));
    const Var groups = ops::reshape(channels_last_[split.operand(0).id], shape);
    return ops::reshape(ops::swap_axes(groups, -2, -1), result.shape);
  }
  // An upsampling with no window after it is best done after the transpose back, which is then small.
  const bool may_upsample = node.as<Gather>() || (node.as<View>() && adds_pixel_axes(*node.as<View>()));
  if (may_upsample && !before_window_[node.outputs[0]]) return {};
  return is_moved(node.inputs[0]) ? follow(builder, node, channels_last_[node.inputs[0]], inputs, result) : Var();
}

}  // namespace jumar
