#include <array>
#include <cmath>
#include <optional>

#include "runtime/onnx/ops/expert_weights.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"
#include "runtime/onnx/ops/packed_tables.hpp"

// Mixtures of experts. A router chooses k experts for each token, and each expert is a small feed-forward network.

namespace jumar::frontend {
namespace {

using namespace ops;

/// One of the experts' linear layers.
struct ExpertLayer {
  ExpertWeights weights;
  Var bias;  // [experts, columns], or null

  Var operator()(Var x, Var chosen) const {
    const Var y = weights.multiply(x, chosen);
    return bias ? y + gather(cast(bias, DType::F32), chosen) : y;
  }
};

/// The schema calls these FC1, FC2 and FC3.
struct Experts {
  ExpertLayer first;
  ExpertLayer last;
  std::optional<ExpertLayer> side;  // its result multiplies the first layer's activation
};

struct Routing {
  Var chosen;  // I64 [tokens, k]
  Var shares;  // F32 [tokens, k]: the weight of each chosen expert's result
};

/// The first input, with its hidden size as a constant.
Var tokens_input(Context& node) {
  const Var x = node.input(0);
  require(x.rank() == 2 || x.rank() == 3, "the input must have rank 2 or 3");
  return with_size(x, -1, node.symbols().pin(x.dim(-1)), "the input");
}

/// The shape of a layer whose `weights` are `bits` wide each. Old exports swap the sizes of the last two axes without
/// moving any element, so only the number of elements counts.
ExpertShape layer_shape(Context& node, Var weights, int64_t bits, bool is_last) {
  const int64_t experts = node.symbols().pin(with_rank(weights, 3, "the experts' weights").dim(0));
  const int64_t hidden = tokens_input(node).dim(-1).value();
  const Size count = node.symbols().pin(weights.type().elements()) * bits_of(weights.dtype()) / bits;
  const int64_t inner = divide_evenly(node.symbols(), count, Size(experts) * hidden, "a number of weights").value();
  require(inner > 0, "the experts have no weights");
  return is_last ? ExpertShape{experts, hidden, inner} : ExpertShape{experts, inner, hidden};
}

/// `scores` decide which experts are chosen, and `shares` holds every expert's weight. Both are [tokens, experts].
Routing route(Context& node, Var scores, Var shares, bool normalize) {
  refuse_if(node.flag("use_sparse_mixer"), "use_sparse_mixer");
  const int64_t k = node.integer("k", 1);
  require(k > 0 && node.symbols().less_or_equal(k, scores.dim(1)), "k must be from 1 to the number of experts");
  const Var chosen = top_k(scores, k, 1)[1];
  Builder& builder = node.builder();
  const Var row_starts = positions(builder, scores.dim(0), 0, 2) * size_scalar(builder, scores.dim(1));
  const Var chosen_shares = gather(reshape(shares, {scores.type().elements()}), row_starts + chosen);
  if (!normalize) return {chosen, chosen_shares};
  const Var sum = reduce(ReduceOp::Sum, chosen_shares, {1});
  return {chosen, select(binary(BinaryOp::Equal, sum, 0.0), sum, chosen_shares / sum)};
}

/// The router's scores, as F32 [tokens, experts].
Var router_input(Context& node, size_t index) {
  const Var x = node.input(0);
  const Shape shape = {product(sizes_between(x, 0, x.rank() - 1)), node.input(2).dim(0)};
  return cast(with_shape(node.input(index), shape, "the router's output"), DType::F32);
}

enum Activation : uint8_t { kRelu, kGelu, kSilu, kIdentity, kSquaredRelu, kSwiGlu, kGeGlu };

/// The input of the experts' last layer. `side` is null without a third layer.
Var activate(Context& node, Var x, Var side) {
  const int activation =
      node.choice("activation_type", {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"});
  const int64_t fusion = node.integer("swiglu_fusion", 0);
  const float alpha = node.real("activation_alpha", 1);
  const float beta = node.real("activation_beta", 0);
  const float limit = node.real("swiglu_limit", INFINITY);
  const bool limits_result = node.flag("swiglu_limit_after_activation");

  if ((activation == kSwiGlu || activation == kGeGlu) && !side) {
    // The first layer gives both halves: in turns if swiglu_fusion is 1, and one after the other if it is 2.
    require(fusion == 1 || fusion == 2, "a gated activation needs a third layer, or a swiglu_fusion of 1 or 2");
    const Size half = divide_evenly(node.symbols(), x.dim(-1), 2, "a gated layer's width");
    side = fusion == 1 ? slice(x, -1, 1, half, 2) : slice(x, -1, half, half);
    x = slice(x, -1, 0, half, fusion == 1 ? 2 : 1);
  }
  if (activation == kSwiGlu) {
    if (!limits_result) x = binary(BinaryOp::Min, x, limit);
    x = x * unary(UnaryOp::Sigmoid, x * alpha);
    if (limits_result) x = binary(BinaryOp::Min, x, limit);
    return x * (clamp(side, -limit, limit) + beta);
  }
  if (activation == kRelu || activation == kSquaredRelu) x = unary(UnaryOp::Relu, x);
  if (activation == kSquaredRelu) x = x * x;
  if (activation == kGelu || activation == kGeGlu) x = unary(UnaryOp::GeluTanh, x);
  if (activation == kSilu) x = x * unary(UnaryOp::Sigmoid, x);
  return side ? x * side : x;
}

/// Runs the chosen experts on each token, and adds up their results. `last_depth` is what the last layer takes.
Var mix(Context& node, const Experts& experts, const Routing& routing, int64_t last_depth) {
  const Var input = tokens_input(node);
  const Var x = reshape(cast(input, DType::F32), {routing.chosen.dim(0), 1, input.dim(-1)});
  const Var side = experts.side ? (*experts.side)(x, routing.chosen) : Var();
  const Var inner = with_size(activate(node, experts.first(x, routing.chosen), side), -1, last_depth, "the activation");
  const Var results = experts.last(inner, routing.chosen) * unsqueeze(routing.shares, {2});
  return cast(reshape(reduce(ReduceOp::Sum, results, {1}), input.shape()), input.dtype());
}

/// Each layer's weights are followed by its bias.
Var float_mixture(Context& node) {
  constexpr size_t kFirst = 2;
  constexpr size_t kLast = 4;
  constexpr size_t kSide = 6;
  const auto shape_of_layer = [&](size_t index) {
    return layer_shape(node, node.input(index), bits_of(node.input(index).dtype()), index == kLast);
  };
  const auto layer = [&](size_t index) {
    const ExpertShape shape = shape_of_layer(index);
    return ExpertLayer{ExpertWeights::of_floats(node, node.input(index), shape),
                       with_shape(node.optional_input(index + 1), {shape.experts, shape.columns}, "a bias")};
  };
  Experts experts = {layer(kFirst), layer(kLast)};
  if (node.optional_input(kSide)) experts.side = layer(kSide);
  const Var scores = router_input(node, 1);
  const Routing routing = route(node, scores, softmax(scores, 1), node.flag("normalize_routing_weights"));
  return mix(node, experts, routing, shape_of_layer(kLast).depth);
}

/// Each layer's weights are followed by its scales and its bias. The three layers' zero points come after them all.
Var quantized_mixture(Context& node) {
  enum Layer : uint8_t { kFirst, kLast, kSide };
  constexpr size_t kZeroPoints = 11;
  constexpr size_t kRouterWeights = 14;
  constexpr int64_t kInt8Level = 4;
  refuse_if(node.text("quant_type", "int") != "int", "a quant_type other than int");
  refuse_if(node.integer("weights_prepacked", -1) == 1, "a layout of one execution provider (weights_prepacked)");
  node.ignore("block_size");  // the shape of the scales tells it

  const int64_t bits = node.integer("expert_weight_bits", 4);
  const std::array packed = {packed_type(node.integer("fc1_expert_weight_bits", bits)),
                             packed_type(node.integer("fc2_expert_weight_bits", bits)),
                             packed_type(node.integer("fc3_expert_weight_bits", bits))};
  const auto first_input = [](Layer which) { return size_t{2} + size_t{3} * which; };
  const auto shape_of_layer = [&](Layer which) {
    return layer_shape(node, node.input(first_input(which)), bits_of(packed[which]), which == kLast);
  };
  const auto layer = [&](Layer which) {
    const size_t index = first_input(which);
    const ExpertShape shape = shape_of_layer(which);
    const Var scales = node.input(index + 1);
    const bool may_round_input = node.integer("accuracy_level", 0) == kInt8Level && scales.rank() == 3;
    const ExpertQuantization quantization = {packed[which], scales, node.optional_input(kZeroPoints + which),
                                             may_round_input};
    return ExpertLayer{ExpertWeights::of_integers(node, node.input(index), shape, quantization),
                       with_shape(node.optional_input(index + 2), {shape.experts, shape.columns}, "a bias")};
  };
  Experts experts = {layer(kFirst), layer(kLast)};
  if (node.optional_input(first_input(kSide))) experts.side = layer(kSide);

  // ONNX Runtime's CPU kernel heeds the attribute only for router_weights, and always normalises a softmax.
  const bool normalize = node.flag("normalize_routing_weights");
  const Var scores = router_input(node, 1);
  const Routing routing = node.optional_input(kRouterWeights)
                              ? route(node, scores, router_input(node, kRouterWeights), normalize)
                              : route(node, scores, softmax(scores, 1), true);
  return mix(node, experts, routing, shape_of_layer(kLast).depth);
}

}  // namespace

void add_microsoft_experts(Registry& registry) {
  registry.add("com.microsoft.MoE", 1, float_mixture,
               "Only the chosen experts are computed. Without `use_sparse_mixer`.");
  registry.add("com.microsoft.QMoE", 1, quantized_mixture,
               "As MoE, with integer weights of 2, 4 or 8 bits that stay that narrow in memory. As on ONNX Runtime's"
               " CPU, the chosen experts' probabilities always add up to 1.");
}

}  // namespace jumar::frontend
