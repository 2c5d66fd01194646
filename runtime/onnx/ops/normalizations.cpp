#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Normalisations. All sum in F32 or wider, whatever their `stash_type`.

namespace jumar::frontend {
namespace {

using namespace ops;

float epsilon_of(Context& node) { return node.real("epsilon", 1e-5F); }

Var inverse_deviation(Var variance, float epsilon) {
  return unary(UnaryOp::Reciprocal, unary(UnaryOp::Sqrt, variance + epsilon));
}

Var variance_about(Var x, Var centre, const Dims& axes) { return mean((x - centre) * (x - centre), axes); }

/// An input with a value for each of `x`'s channels, in `x`'s type.
Var per_channel(Context& node, size_t index, Var x) {
  return along(reshape(cast(node.input(index), x.dtype()), {x.dim(1)}), 1, x.rank());
}

std::vector<Var> batch_normalization(Context& node) {
  const Var input = node.input(0);
  const Var x = widened(input.rank() == 1 ? unsqueeze(input, {1}) : input);
  if (node.opset() < 7) node.ignore("is_test");
  const bool spatial = node.opset() >= 9 || node.flag("spatial", true);
  const auto parameter = [&](size_t index) {
    if (spatial || node.input(index).rank() == 1) return per_channel(node, index, x);
    return conform(cast(node.input(index), x.dtype()), x.shape());
  };
  const auto result = [&](Var centre, Var variance) {
    // One product and one sum, which fold into a convolution before them.
    const Var scale = parameter(1) / unary(UnaryOp::Sqrt, variance + epsilon_of(node));
    return reshape(cast(x * scale + (parameter(2) - centre * scale), input.dtype()), input.shape());
  };
  const float momentum = node.real("momentum", 0.9F);
  const bool training = node.opset() < 14 ? node.wants_output(1) : node.flag("training_mode");
  if (!training) return {result(parameter(3), parameter(4))};

  Dims axes = spatial ? axis_range(2, x.rank()) : Dims();
  axes.push_back(0);
  const Var centre = mean(x, axes);
  const Var variance = variance_about(x, centre, axes);
  const auto like_input = [&](size_t index, Var value) {
    return reshape(cast(value, node.input(index).dtype()), node.input(index).shape());
  };
  return {result(centre, variance), like_input(3, parameter(3) * momentum + centre * (1 - momentum)),
          like_input(4, parameter(4) * momentum + variance * (1 - momentum)), like_input(3, centre),
          like_input(4, variance)};
}

/// Normalises each of `groups` equal parts of every sample, then applies the scale and bias, inputs 1 and 2.
Var normalize_groups(Context& node, const Size& groups, bool parameters_per_group) {
  const Var x = widened(node.input(0));
  const Size group_size = divide_evenly(node.symbols(), x.dim(1), groups, "a channel count");
  const Shape grouped = {x.dim(0), groups, group_size * product(sizes_between(x, 2, x.rank()))};
  Var y = normalize(reshape(x, grouped), {}, {}, {epsilon_of(node)});
  if (!parameters_per_group) y = reshape(y, x.shape());
  return cast(reshape(y * per_channel(node, 1, y) + per_channel(node, 2, y), x.shape()), node.input(0).dtype());
}

Var instance_normalization(Context& node) { return normalize_groups(node, node.input(0).dim(1), true); }

Var group_normalization(Context& node) {
  node.ignore("stash_type");
  return normalize_groups(node, node.integer("num_groups"), node.opset() < 21);
}

/// Normalises `x` over all the axes from `axis` on.
Var normalize_trailing(Var x, int axis, Var scale, Var bias, Normalize settings) {
  const Shape trailing = sizes_between(x, axis, x.rank());
  const Var rows = reshape(x, joined(sizes_between(x, 0, axis), {product(trailing)}));
  const auto fits_a_row = [&](Var parameter) { return !parameter || parameter.rank() <= std::ssize(trailing); };
  const auto as_row = [&](Var parameter) {
    return parameter ? reshape(broadcast_to(parameter, trailing), {rows.dim(-1)}) : parameter;
  };
  if (fits_a_row(scale) && fits_a_row(bias)) {
    return reshape(normalize(rows, as_row(scale), as_row(bias), settings), x.shape());
  }
  const Var y = reshape(normalize(rows, {}, {}, settings), x.shape()) * conform(scale, x.shape());
  return bias ? y + conform(bias, x.shape()) : y;
}

std::vector<Var> layer_normalization(Context& node) {
  const Var x = node.input(0);
  const int axis = normalize_axis(node.integer("axis", -1), x.rank());
  const DType stash = node.dtype("stash_type", DType::F32);
  const Var y = normalize_trailing(x, axis, node.input(1), node.optional_input(2), {epsilon_of(node)});
  if (!node.wants_output(1) && !node.wants_output(2)) return {y};
  const Dims axes = axis_range(axis, x.rank());
  const Var centre = mean(widened(x), axes);
  return {y, cast(centre, stash),
          cast(inverse_deviation(variance_about(widened(x), centre, axes), epsilon_of(node)), stash)};
}

Var rms_normalization(Context& node) {
  node.ignore("stash_type");
  const Var scale = node.input(1);
  const Var x = node.input(0).dtype() == scale.dtype() ? node.input(0) : widened(node.input(0));
  const int axis = normalize_axis(node.integer("axis", -1), x.rank());
  return cast(normalize_trailing(x, axis, cast(scale, x.dtype()), {}, {epsilon_of(node), false}), scale.dtype());
}

Var lp_normalization(Context& node) {
  const Var x = widened(node.input(0));
  const int64_t p = node.integer("p", 2);
  require(p == 1 || p == 2, "'p' must be 1 or 2");
  const Var total = reduce(ReduceOp::Sum, p == 1 ? unary(UnaryOp::Abs, x) : x * x, {node.integer("axis", -1)});
  const Var norm = p == 1 ? total : unary(UnaryOp::Sqrt, total);
  return cast(select(binary(BinaryOp::Equal, norm, 0.0), norm, x / norm), node.input(0).dtype());
}

/// The standard's function body adds a float32 epsilon, so it fails for every other type.
Var mean_variance_normalization(Context& node) {
  constexpr double kEpsilon = 1e-9;
  const Var x = widened(node.input(0));
  Dims axes = node.has("axes") ? node.integers("axes") : Dims{0, 2, 3};
  if (axes.empty()) axes = axis_range(0, x.rank());
  const Var centre = mean(x, axes);
  const Var deviation = unary(UnaryOp::Sqrt, variance_about(x, centre, axes));
  return cast((x - centre) / (deviation + kEpsilon), node.input(0).dtype());
}

Var local_response_normalization(Context& node) {
  const Var x = widened(node.input(0));
  const int64_t size = node.integer("size");
  require(size > 0, "'size' must be positive");
  const Var squares = reshape(x * x, {x.dim(0), 1, x.dim(1), product(sizes_between(x, 2, x.rank()))});
  const Pool across_channels{Pool::Kind::MeanWithPads, {size, 1}, {{1, 1}, {1, 1}, {(size - 1) / 2, 0}}, {size / 2, 0}};
  const Var base =
      reshape(pool(squares, across_channels), x.shape()) * node.real("alpha", 1e-4F) + node.real("bias", 1);
  return cast(x * binary(BinaryOp::Pow, base, -node.real("beta", 0.75F)), node.input(0).dtype());
}

}  // namespace

void add_normalizations(Registry& registry) {
  registry.add("BatchNormalization", 1, batch_normalization,
               "Before opset 14, it trains if the node has more than one output.");
  registry.add("GroupNormalization", 18, group_normalization);
  registry.add("InstanceNormalization", 1, instance_normalization);
  registry.add("LRN", 1, local_response_normalization);
  registry.add("LayerNormalization", 1, layer_normalization,
               "Standard from opset 17; ONNX Runtime writes it into older ones too.");
  registry.add("LpNormalization", 1, lp_normalization, "A norm of 0 gives zeros.");
  registry.add("MeanVarianceNormalization", 9, mean_variance_normalization);
  registry.add("RMSNormalization", 23, rms_normalization);
}

}  // namespace jumar::frontend
