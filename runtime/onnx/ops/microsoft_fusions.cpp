#include <cmath>

#include "runtime/onnx/ops/apply.hpp"
#include "runtime/onnx/ops/convolutions.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Operators into which ONNX Runtime's tools fuse standard ones. Each is lowered to its parts, and Jumar's own passes
// fuse those again.

namespace jumar::frontend {
namespace {

constexpr float kDefaultEpsilon = 1e-12F;

Var gelu(Context& node) { return ops::unary(UnaryOp::Gelu, node.input(0)); }

Var bias_gelu(Context& node) { return ops::unary(UnaryOp::Gelu, node.input(0) + node.input(1)); }

Var fast_gelu(Context& node) { return ops::unary(UnaryOp::GeluTanh, plus(node.input(0), node.optional_input(1))); }

Var quick_gelu(Context& node) {
  const Var x = node.input(0);
  return x * ops::unary(UnaryOp::Sigmoid, x * node.real("alpha", 1.702F));
}

Var bias_split_gelu(Context& node) {
  const Var x = node.input(0) + node.input(1);
  const Size half = floor_div(x.dim(-1), 2);
  return ops::slice(x, -1, 0, half) * ops::unary(UnaryOp::Gelu, ops::slice(x, -1, half, half));
}

Var gemm_fast_gelu(Context& node) {
  return ops::unary(UnaryOp::GeluTanh, plus(ops::matmul(node.input(0), node.input(1)), node.optional_input(2)));
}

Var bias_add(Context& node) { return node.input(0) + node.input(1) + node.input(2); }

/// Normalises a `sum` that was widened so that it could not overflow, and gives the result in `dtype`.
Var normalize_sum(Context& node, Var sum, Var scale, Var bias, bool center, DType dtype) {
  const Normalize normalize = {node.real("epsilon", kDefaultEpsilon), center};
  return ops::cast(ops::normalize(sum, widened(scale), bias ? widened(bias) : Var(), normalize), dtype);
}

/// (y, mean, inverse standard deviation, the sum that was normalised)
template <bool kCenter>
std::vector<Var> skip_normalization(Context& node) {
  const DType dtype = node.input(0).dtype();
  Var sum = widened(node.input(0));
  if (const Var bias = node.optional_input(kCenter ? 4 : 3)) sum = sum + widened(bias);
  sum = sum + widened(node.input(1));
  const Var y = normalize_sum(node, sum, node.input(2), kCenter ? node.optional_input(3) : Var(), kCenter, dtype);

  const Var x = ops::cast(sum, DType::F32);
  const Var center = ops::mean(x, {-1});
  const Var mean = kCenter ? center : ops::full(node.builder(), DType::F32, center.shape(), 0);
  const Var spread = x - mean;
  const Var variance = ops::mean(spread * spread, {-1});
  const Var inverse_deviation = 1.0 / ops::unary(UnaryOp::Sqrt, variance + node.real("epsilon", kDefaultEpsilon));
  return {y, mean, inverse_deviation, ops::cast(sum, dtype)};
}

Var simplified_layer_normalization(Context& node) {
  refuse_if(node.wants_output(1), "the output inv_std_var");
  return apply(node, "RMSNormalization", {node.input(0), node.input(1)},
               node.attributes({"axis", "epsilon", "stash_type"}));
}

/// (y, the number of tokens in each row's mask, the sum that was normalised)
template <bool kQuantized>
std::vector<Var> embed_layer_normalization(Context& node) {
  // A quantised table's scale is six inputs after it, and its zero point eleven.
  const auto dequantized = [&](size_t table, Var x) {
    return kQuantized ? apply(node, "DequantizeLinear", {x, node.input(table + 6), node.input(table + 11)}) : x;
  };
  const auto embed = [&](size_t table, Var ids) {
    return widened(dequantized(table, ops::gather(node.input(table), ids)));
  };
  const Var ids = with_rank(node.input(0), 2, "input_ids");
  const Var positions = kQuantized ? Var() : node.optional_input(8);
  Var sum = embed(2, ids) + embed(3, positions ? positions : ops::iota(node.builder(), DType::I64, {ids.dim(1)}));
  if (const Var segments = node.optional_input(1)) sum = sum + embed(4, segments);

  node.ignore("mask_index_type");
  const Var mask = node.optional_input(7);
  Var lengths = ops::full(node.builder(), DType::I32, {ids.dim(0)}, 0);
  if (mask) {
    lengths = ops::reduce(ReduceOp::Sum, ops::cast(ops::binary(BinaryOp::Equal, mask, 1.0), DType::I32), {1}, false);
  }
  const Var scale = dequantized(5, node.input(5));
  const Var y = normalize_sum(node, sum, scale, dequantized(6, node.input(6)), true, scale.dtype());
  return {y, lengths, ops::cast(sum, scale.dtype())};
}

Var normalize_groups(Context& node, Var x, bool channels_last) {
  if (channels_last) x = ops::move_axis(x, -1, 1);
  Var y =
      apply(node, "GroupNormalization", {x, ops::cast(node.input(1), x.dtype()), ops::cast(node.input(2), x.dtype())},
            {{"num_groups", node.integer("groups")}, {"epsilon", node.real("epsilon", 1e-5F)}});
  if (node.flag("activation")) y = y * ops::unary(UnaryOp::Sigmoid, y);
  return channels_last ? ops::move_axis(y, 1, -1) : y;
}

Var group_norm(Context& node) { return normalize_groups(node, node.input(0), node.flag("channels_last", true)); }

std::vector<Var> skip_group_norm(Context& node) {
  refuse_if(!node.flag("channels_last", true), "a layout with the channels first");
  const Var x = node.input(0);
  const Var skip = widened(node.input(3));
  Var sum = widened(x) + (skip.rank() == 2 ? ops::unsqueeze(skip, {1, 2}) : skip);
  if (const Var bias = node.optional_input(4)) sum = sum + widened(bias);
  return {ops::cast(normalize_groups(node, sum, true), x.dtype()), ops::cast(sum, x.dtype())};
}

Var fused_matmul(Context& node) {
  const auto operand = [&](size_t index, std::string_view batch_flag, std::string_view flag) {
    Var x = node.input(index);
    if (node.flag(batch_flag)) x = ops::move_axis(x, 0, -2);
    return node.flag(flag) && x.rank() > 1 ? ops::swap_axes(x, -1, -2) : x;
  };
  const Var a = operand(0, "transBatchA", "transA");
  const Var b = operand(1, "transBatchB", "transB");
  const float alpha = node.real("alpha", 1);
  if (alpha == 1) return ops::matmul(a, b);
  // A 16-bit product may overflow although the scaled one does not.
  if (a.dtype() == DType::F16 && std::abs(alpha) < 1) return ops::matmul(a * alpha, b);
  return ops::matmul(a, b) * alpha;
}

Var fused_gemm(Context& node) {
  const Var y = apply(node, "Gemm", {node.input(0), node.input(1), node.optional_input(2)},
                      node.attributes({"alpha", "beta", "transA", "transB"}));
  // The activation's own attributes are named without the prefix.
  Attributes parameters;
  for (const auto& [name, value] : node.attributes({"activation_alpha", "activation_beta", "activation_gamma"})) {
    parameters[name.substr(std::string_view("activation_").size())] = value;
  }
  return node.has("activation") ? apply(node, node.text("activation"), {y}, parameters) : y;
}

Var convolve_with_bias(Context& node, Var x, Var w) { return with_bias(convolve(node, x, w), node.optional_input(2)); }

Var fused_conv(Context& node) {
  const Var y = plus(convolve_with_bias(node, node.input(0), node.input(1)), node.optional_input(3));
  if (!node.has("activation")) return y;
  const std::string& activation = node.text("activation");
  // The parameters are Clip's two further inputs, or any other activation's alpha and beta.
  std::vector<Var> inputs = {y};
  Attributes parameters;
  for (const float value : node.reals("activation_params")) {
    if (activation == "Clip") {
      inputs.push_back(ops::scalar_like(y, value));
    } else {
      parameters.emplace(parameters.empty() ? "alpha" : "beta", value);
    }
  }
  return apply(node, activation, inputs, parameters);
}

Var nhwc_conv(Context& node) {
  return ops::move_axis(
      convolve_with_bias(node, ops::move_axis(node.input(0), -1, 1), ops::move_axis(node.input(1), -1, 1)), 1, -1);
}

}  // namespace

void add_microsoft_fusions(Registry& registry) {
  registry.add("com.microsoft.BiasAdd", 1, bias_add);
  registry.add("com.microsoft.BiasGelu", 1, bias_gelu);
  registry.add("com.microsoft.BiasSplitGelu", 1, bias_split_gelu);
  registry.add("com.microsoft.EmbedLayerNormalization", 1, embed_layer_normalization<false>);
  registry.add("com.microsoft.FastGelu", 1, fast_gelu);
  registry.add("com.microsoft.FusedConv", 1, fused_conv);
  registry.add("com.microsoft.FusedGemm", 1, fused_gemm);
  registry.add("com.microsoft.FusedMatMul", 1, fused_matmul);
  registry.add("com.microsoft.Gelu", 1, gelu);
  registry.add("com.microsoft.GemmFastGelu", 1, gemm_fast_gelu);
  registry.add("com.microsoft.GroupNorm", 1, group_norm);
  registry.add("com.microsoft.NhwcConv", 1, nhwc_conv);
  registry.add("com.microsoft.QEmbedLayerNormalization", 1, embed_layer_normalization<true>);
  registry.add("com.microsoft.QuickGelu", 1, quick_gelu);
  registry.add("com.microsoft.SkipGroupNorm", 1, skip_group_norm);
  registry.add("com.microsoft.SkipLayerNormalization", 1, skip_normalization<true>);
  registry.add("com.microsoft.SkipSimplifiedLayerNormalization", 1, skip_normalization<false>);
  registry.add("com.microsoft.TransposeMatMul", 1, fused_matmul);
  registry.add("SimplifiedLayerNormalization", 1, simplified_layer_normalization,
               "Not standard: ONNX Runtime's name for RMSNormalization.");
}

}  // namespace jumar::frontend
