#include <algorithm>
#include <cmath>

#include "runtime/passes/simplify/rules.hpp"

// Folds constant scales and shifts, one for each output channel, into a convolution or matmul with constant weights.

namespace jumar::rules {
namespace {

/// `product`, plus `bias` if there is one.
struct Layer {
  Var product;
  Var bias;
  int channel_axis = 0;
};

/// Whether `x` is a constant that varies only along `axis`. Huge and tiny values would overflow in another order.
bool is_per_channel(Var x, int axis, bool divides = false) {
  if (!x.constant() || x.type().elements() != x.dim(axis)) return false;
  const Tensor tensor = x.constant()->tensor();
  return std::ranges::all_of(tensor.values<const float>(), [&](float value) {
    return std::abs(value) < 1e6F && (!divides || std::abs(value) > 1e-6F);
  });
}

std::optional<Layer> as_product(Var x, const Sharing& sharing) {
  const auto* conv = x.made_by<Conv>();
  if (!conv && !(x.made_by<MatMul>() && x.operand(1).rank() == 2)) return {};
  if (sharing.is_shared(x) || !x.operand(1).constant() || (conv && conv->transposed && conv->groups > 1)) return {};
  return Layer{x, {}, conv ? 1 : x.rank() - 1};
}

std::optional<Layer> as_layer(Var x, const Sharing& sharing) {
  for (const auto& [product, bias] : operands_of(x, BinaryOp::Add)) {
    auto layer = as_product(product, sharing);
    if (layer && !sharing.is_shared(x) && product.shape() == x.shape() && is_per_channel(bias, layer->channel_axis)) {
      layer->bias = bias;
      return layer;
    }
  }
  return as_product(x, sharing);
}

Var scaled(const Layer& layer, Var factor) {
  const Var product = layer.product;
  const auto* conv = product.made_by<Conv>();
  Shape shape(product.operand(1).rank(), 1);
  shape[conv && !conv->transposed ? 0 : 1] = factor.type().elements();
  const Var weights = product.operand(1) * ops::reshape(factor, std::move(shape));
  if (!weights.constant()) return {};
  Builder& builder = *product.builder;
  std::vector<int> origins = product.producer()->origins;
  origins.insert(origins.end(), builder.origins().begin(), builder.origins().end());
  builder.set_origins(std::move(origins));
  const Var result = builder.add(product.producer()->op, {product.operand(0), weights}, product.type());
  return layer.bias ? result + layer.bias * factor : result;
}

}  // namespace

Var fold_into_weights(Var x, const Sharing& sharing) {
  for (const BinaryOp op : {BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul, BinaryOp::Div}) {
    for (const auto& [input, constant] : operands_of(x, op)) {
      const auto layer = constant.constant() && input.shape() == x.shape() ? as_layer(input, sharing) : std::nullopt;
      if (!layer || !is_per_channel(constant, layer->channel_axis, op == BinaryOp::Div)) continue;
      if (op == BinaryOp::Add) return layer->bias ? layer->product + (layer->bias + constant) : Var();
      if (op == BinaryOp::Sub) return layer->product + (layer->bias ? layer->bias - constant : -constant);
      // Scaling weights that other nodes read would keep them twice.
      if (sharing.is_shared(layer->product.operand(1))) continue;
      return scaled(*layer, op == BinaryOp::Mul ? constant : ops::unary(UnaryOp::Reciprocal, constant));
    }
  }
  return {};
}

}  // namespace jumar::rules
