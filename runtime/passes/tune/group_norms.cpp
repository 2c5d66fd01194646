#include <algorithm>
#include <numeric>

#include "runtime/passes/tune/passes.hpp"

// Group and instance normalisations arrive as a Normalize over rows that each hold a group's channels. Between
// channels-last convolutions, those rows are scattered. Statistics for each channel suit either layout.

namespace jumar::tuning {
namespace {

using namespace pattern;

/// As exporters and the loader write it: reshaped into groups, normalised, scaled by group or not, and reshaped back.
struct GroupNormPattern {
  Pattern groups = any().where([](Var x) { return x.dtype() == DType::F32 && x.rank() == 3; });
  Pattern normalized = op<Normalize>({groups, any().where([](Var scale) { return ops::uniform_value(scale) == 1.0; })});
  Pattern scale = constant().where(is_per_group);
  Pattern bias = constant().where(is_per_group);
  Pattern scaled = either({normalized * scale, normalized});
  Pattern shifted = either({scaled + bias, scaled});
  Pattern whole = either({op<Reshape>({shifted}), normalized.where(follows_conv_directly)});

  /// Without reshapes, only its source tells an instance normalisation of a signal from a layer normalisation.
  static bool follows_conv_directly(Var normalized) {
    static const Pattern convolved = op<Conv>({});
    static const Pattern source = either({convolved + constant(), convolved});
    return match(source, normalized.operand(0)).has_value();
  }
  static bool is_per_group(Var x) { return x.rank() == 3 && x.dim(0) == 1 && x.dim(2) == 1; }
};

const GroupNormPattern& group_norm() {
  static const GroupNormPattern parts;
  return parts;
}

/// Whether each normalised row holds whole channels of one sample of `y`.
bool groups_whole_channels(Var y, const Match& found) {
  const Var groups = found[group_norm().groups];
  const Node& normalize = *found[group_norm().normalized].producer();
  if (!normalize.as<Normalize>()->center || normalize.inputs.size() != 2) return false;
  if (y.dtype() != groups.dtype() || y.rank() < 3 || y.dim(0) != groups.dim(0)) return false;
  // A scale or a bias may broadcast one group to several.
  if (y.type().elements() != groups.type().elements()) return false;
  if (!y.dim(1).is_constant() || !groups.dim(1).is_constant() || groups.dim(1) == 0) return false;
  return y.dim(1).value() % groups.dim(1).value() == 0;
}

/// Spreads [N or 1, groups or 1, 1] over the channels of `image`.
Var for_each_channel(Var per_group, Var image, const Size& groups) {
  Shape shape(image.rank(), 1);
  shape[0] = per_group.dim(0);
  shape[1] = image.dim(1);
  return ops::reshape(ops::broadcast_to(per_group, {shape[0], groups, floor_div(shape[1], groups)}), shape);
}

Var normalize_by_channels(const Match& found, const Shape& shape) {
  const GroupNormPattern& parts = group_norm();
  const Var image = ops::reshape(found[parts.groups], shape);
  const Size& groups = found[parts.groups].dim(1);
  Dims pixel_axes(image.rank() - 2);
  std::iota(pixel_axes.begin(), pixel_axes.end(), 2);
  const auto in_groups = [&](Var per_channel) {
    return ops::reshape(per_channel, {image.dim(0), groups, floor_div(image.dim(1), groups)});
  };

  const Var channel_means = ops::mean(image, pixel_axes);
  const Var deviations = image - channel_means;
  const Var channel_variances = ops::mean(deviations * deviations, pixel_axes);
  // A group's variance is its channels' own, plus that of their means.
  const Var means = ops::mean(in_groups(channel_means), {2});
  const Var spread = in_groups(channel_means) - means;
  const Var variances = ops::mean(in_groups(channel_variances) + spread * spread, {2});

  const float epsilon = found[parts.normalized].made_by<Normalize>()->epsilon;
  Var factors = ops::unary(UnaryOp::Reciprocal, ops::unary(UnaryOp::Sqrt, variances + epsilon));
  if (const Var scale = found[parts.scale]) factors = factors * scale;
  const Var y = (image - for_each_channel(means, image, groups)) * for_each_channel(factors, image, groups);
  const Var bias = found[parts.bias];
  return bias ? y + for_each_channel(bias, image, groups) : y;
}

}  // namespace

Graph split_group_norms(Graph graph, const PassContext& context) {
  std::vector<bool> follows_conv(graph.values.size());
  std::vector<bool> is_group_norm(graph.values.size());
  for (const Node& node : graph.nodes) {
    const Var y = Var::of(graph, node.outputs[0]);
    follows_conv[y.id] =
        node.as<Conv>() || std::ranges::any_of(node.inputs, [&](ValueId x) { return follows_conv[x]; });
    if (!follows_conv[y.id] || y.type().boxed()) continue;
    const auto is_whole = [&](const Match& found) { return groups_whole_channels(y, found); };
    is_group_norm[y.id] = match(group_norm().whole, y, is_whole).has_value();
  }
  if (std::ranges::count(is_group_norm, true) == 0) return graph;

  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    if (!is_group_norm[node.outputs[0]]) return std::nullopt;
    const Var y = builder.add(node.op, inputs, {graph.type(node.outputs[0])})[0];
    return replace_with(replace(group_norm().whole, y, [&](const Match& found) {
      if (!groups_whole_channels(y, found)) return Var();
      builder.add_origins(found.computed());
      return normalize_by_channels(found, y.shape());
    }));
  });
}

}  // namespace jumar::tuning
