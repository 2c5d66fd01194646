#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/ir/blocked_weights.hpp"
#include "runtime/passes/tune/passes.hpp"

// Convolutions and matmuls whose weights are packed.

namespace jumar::tuning {
namespace {

bool is_fixed(const Shape& shape) {
  return std::ranges::all_of(shape, [](const Size& size) { return size.is_constant() && size.value() > 0; });
}

std::optional<Arithmetic> arithmetic_for(DType dtype, const TuneOptions& options) {
  if (is_byte(dtype)) return Arithmetic::Int8;
  return computes_in_f32(dtype) ? std::optional(float_arithmetic(options)) : std::nullopt;
}

Var pack(Var w, const PackWeights& work) {
  const Size depth = w.dim(work.depth_first ? 0 : 1);
  const Size columns = floor_div(w.dim(work.depth_first ? 1 : 0), work.groups);
  const int64_t rows = panel_rows(work.arithmetic, product(std::span(w.shape()).subspan(2)).value(), depth.value()).all;
  return add_tuned({work}, {w}, {DType::U32, {work.groups, ceil_div(columns, kPanelColumns), rows, kPanelColumns}});
}

/// The zero point of `operand`, which is x at index 0 and w at index 1. `zero_points` has both, or is empty for zeros.
Var zero_point_for(Var operand, std::span<const Var> zero_points, size_t index) {
  return zero_points.empty() ? ops::scalar_like(operand, 0) : zero_points[index];
}

Var packed_product(PackedConv work, Var x, Var w, std::span<const Var> zero_points, const Shape& result) {
  const PackWeights packing{work.arithmetic, work.groups, work.kernel.empty()};
  if (work.arithmetic != Arithmetic::Int8) {
    const std::vector<Var> inputs = {ops::cast(x, DType::F32), pack(ops::cast(w, DType::F32), packing)};
    return ops::cast(add_tuned({std::move(work)}, inputs, {DType::F32, result}), x.dtype());
  }
  const Var w_zeros = ops::broadcast_to(zero_point_for(w, zero_points, 1), {result.back()});
  return add_tuned({std::move(work)}, {x, pack(w, packing), zero_point_for(x, zero_points, 0), w_zeros},
                   {DType::I32, result});
}

/// With few channels, locating each tap costs more than multiplying it. If the padding is in memory, the kernel can
/// read a whole line of taps as one run.
Var pad_last_axis(Var x, Var fill, PackedConv& work, const Shape& result) {
  const size_t axis = work.kernel.size();
  Size& before = work.window.pads_before.back();
  const Size reach = (result[axis] - 1) * work.window.strides.back() + work.kernel.back();
  if (work.kernel.back() == 1 || work.window.dilations.back() > 1 || before.lower_bound() < 0 || before == 0) return x;
  Pad pad{Shape(x.rank())};
  pad.before[axis] = std::exchange(before, 0);
  Shape shape = x.shape();
  shape[axis] = max(reach, shape[axis] + pad.before[axis]);
  return x.builder->add(std::move(pad), {x, fill}, {x.dtype(), std::move(shape)});
}

/// Whether the convolution's groups have too few channels to fill a matrix product's tiles.
bool suits_depthwise(const PackedConv& work, Var w) {
  constexpr int64_t kMaxExactProducts = (1 << 24) / (255 * 255);  // F32 sums this many products of bytes exactly
  const int64_t width = w.dim(1).value();
  if (work.groups == 1 || work.kernel.size() > 2 || w.dim(0) != work.groups * width) return false;
  if (!std::has_single_bit<uint64_t>(width) || width > kPanelColumns) return false;
  return work.arithmetic != Arithmetic::Int8 || (width <= 4 && width * element_count(work.kernel) <= kMaxExactProducts);
}

Var lower_depthwise(const PackedConv& work, Var x, Var w, std::span<const Var> zero_points, const Shape& result) {
  const TunedKernel kernel{DepthwiseConv{work.kernel, work.window, w.dim(1).value()}};
  if (work.arithmetic != Arithmetic::Int8) {
    const std::vector<Var> inputs = {ops::cast(x, DType::F32), pack(ops::cast(w, DType::F32), {})};
    return ops::cast(add_tuned(kernel, inputs, {DType::F32, result}), x.dtype());
  }
  const Var w_zero = ops::cast(zero_point_for(w, zero_points, 1), DType::F32);
  Shape per_channel(w.rank(), 1);
  per_channel[0] = w_zero.type().elements();
  const Var centred = ops::cast(w, DType::F32) - ops::reshape(w_zero, per_channel);
  return add_tuned(kernel, {x, pack(centred, {}), zero_point_for(x, zero_points, 0)}, {DType::I32, result});
}

/// Null unless `b` is all of some BlockedWeights, in whole blocks.
Var lower_blocked(Var x, Var b, const Shape& result) {
  const auto* source = b.constant() ? b.constant()->recipe_as<BlockedWeights>() : nullptr;
  if (!source || b.dim(-1) != source->columns || source->depth % source->block_size != 0) return {};
  // Scales are a fifth of 4-bit weights, and those of a model that was trained in 16 bits often need no more than that.
  BlockedWeights weights = *source;
  if (const DType half = weights.scales->half_type(); half != DType::Undefined) weights.strip_scales = half;
  const Digest key =
      combine(combine(b.constant()->key(), digest_text("strips")), digest_text(name_of(weights.strip_scales)));
  const Var strips =
      x.builder->constant(Constant::derived(key, DType::U32, weights.strips_shape(), BlockedStrips{weights}));
  const BlockedMatMul work{bits_of(weights.packed), weights.block_size, weights.may_round_input, weights.strip_scales};
  return add_tuned({work}, {x, strips}, {DType::F32, result});
}

}  // namespace

Var lower_forward(PackedConv work, Var x, Var w, std::span<const Var> zero_points, const Shape& result) {
  if (suits_depthwise(work, w)) return lower_depthwise(work, x, w, zero_points, result);
  if (const Var y = lower_narrow(work, x, w, result)) return y;
  if (work.groups == 1 && w.dim(1).value() < kPanelColumns) {
    x = pad_last_axis(x, zero_point_for(x, zero_points, 0), work, result);
  }
  return packed_product(std::move(work), x, w, zero_points, result);
}

Var lower_conv(const Conv& conv, Var x, std::span<const Var> inputs, const Shape& result, const TuneOptions& options) {
  const Var w = inputs[1];
  const std::optional<Arithmetic> arithmetic = arithmetic_for(x.dtype(), options);
  if (!arithmetic || !is_fixed(w.shape()) || x.rank() > 5) return {};
  PackedConv work{*arithmetic, evaluate({w.shape().begin() + 2, w.shape().end()}), conv.window, conv.groups};
  if (!conv.transposed) return lower_forward(std::move(work), x, w, inputs.subspan(2), result);
  return lower_transposed(work, x, w, result);
}

Var lower_matmul_by_constant(std::span<const Var> inputs, const Type& result, const TuneOptions& options) {
  const Var b = inputs[1];
  const std::optional<Arithmetic> arithmetic = arithmetic_for(b.dtype(), options);
  // Integers have no other fast kernel, so theirs are packed in each run if they must be.
  if (!arithmetic || !is_fixed(b.shape()) || b.type().elements() != b.dim(-2) * b.dim(-1) ||
      !(b.constant() || arithmetic == Arithmetic::Int8)) {
    return {};
  }
  if (const Var y = lower_blocked(inputs[0], b, result.shape)) return y;
  return packed_product({*arithmetic}, inputs[0], ops::reshape(b, {b.dim(-2), b.dim(-1)}), inputs.subspan(2),
                        result.shape);
}

}  // namespace jumar::tuning
