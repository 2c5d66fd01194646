#include "runtime/passes/epilogue/weights.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/ir/ops.hpp"
#include "runtime/passes/epilogue/epilogue.hpp"

namespace jumar {
namespace {

// Folding changes the order of the arithmetic. Past these magnitudes, the new order could overflow.
constexpr float kLargest = 1e6F;
constexpr float kSmallestDivisor = 1e-6F;

bool is_moderate_constant(Var x, bool divides) {
  if (!x.constant()) return false;
  const Tensor tensor = x.constant()->tensor();
  return std::ranges::all_of(tensor.values<const float>(), [&](float value) {
    return std::abs(value) < kLargest && (!divides || std::abs(value) > kSmallestDivisor);
  });
}

/// The axis of the channels in the node's result, if the node is an F32 product whose weights can be scaled by channel.
std::optional<int> channel_axis_of(const Graph& graph, const Node& node) {
  const auto* conv = node.as<Conv>();
  if (!conv && !node.as<MatMul>()) return std::nullopt;
  const Var weights = Var::of(graph, node.inputs[1]);
  if (!weights.constant() || weights.dtype() != DType::F32) return std::nullopt;
  if (conv) return conv->transposed && conv->groups > 1 ? std::nullopt : std::optional(1);
  return weights.rank() == 2 ? std::optional(-1) : std::nullopt;
}

/// Whether a matmul's large weights fit 16 bits. Scaled, they would not, and would take twice the memory.
bool is_stored_in_16_bits(const Graph& graph, const Node& node) {
  constexpr int64_t kLargeWeights = 1 << 16;
  const ConstantPtr& weights = graph.values[node.inputs[1]].constant;
  return node.as<MatMul>() && weights->half_type() != DType::Undefined &&
         element_count(weights->shape()) >= kLargeWeights;
}

/// A Binary with a constant, in the epilogue of `product`.
struct Step {
  int product = -1;
  size_t constant_input = 0;
};

/// Takes the next scale or shift, if there is one, and returns its constant.
Var take_step(Epilogue& epilogue, bool may_scale) {
  for (const BinaryOp op : {BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul, BinaryOp::Div}) {
    if (!may_scale && (op == BinaryOp::Mul || op == BinaryOp::Div)) continue;
    const auto is_moderate = [&](Var x) { return is_moderate_constant(x, op == BinaryOp::Div); };
    if (const Var constant = epilogue.take_per_channel(op, is_moderate)) return constant;
  }
  return {};
}

std::map<const Node*, Step> find_steps(const Graph& graph) {
  std::map<const Node*, Step> steps;
  std::optional<EpilogueFinder> finder;  // made only if the graph has a product
  for (int product = 0; product < std::ssize(graph.nodes); ++product) {
    const std::optional<int> axis = channel_axis_of(graph, graph.nodes[product]);
    if (!axis) continue;
    if (!finder) finder.emplace(graph);
    // Scaling weights that other nodes read would keep them in memory twice.
    const bool may_scale = finder->readers(graph.nodes[product].inputs[1]).size() == 1 &&
                           !is_stored_in_16_bits(graph, graph.nodes[product]);
    Epilogue epilogue = finder->after(product, *axis);
    while (const Var constant = take_step(epilogue, may_scale)) {
      const Node* node = epilogue.end().producer();
      steps[node] = {product, node->inputs[0] == constant.id ? size_t{0} : size_t{1}};
    }
    // A lone bias is already in its final form.
    const Node* last = epilogue.end().producer();
    if (epilogue.nodes().size() == 2 && last->as<Binary>()->op == BinaryOp::Add) steps.erase(last);
  }
  return steps;
}

/// A product and the bias that it has gathered so far, in the new graph.
class FoldedProduct {
 public:
  explicit FoldedProduct(Var product) : product_(product) {}

  /// Returns the result after one more step, or null if the step has to stay as it is.
  Var fold(BinaryOp op, Var constant) {
    if (bias_ && !is_moderate_constant(bias_, false)) product_ = {};
    if (!product_) return {};
    if (op == BinaryOp::Add) {
      bias_ = bias_ ? bias_ + constant : constant;
    } else if (op == BinaryOp::Sub) {
      bias_ = bias_ ? bias_ - constant : -constant;
    } else {
      scale(op == BinaryOp::Mul ? constant : ops::unary(UnaryOp::Reciprocal, constant));
    }
    return product_ && bias_ ? product_ + bias_ : product_;
  }

 private:
  void scale(Var factor) {
    const auto* conv = product_.made_by<Conv>();
    Shape by_channel(product_.operand(1).rank(), 1);
    by_channel[conv && !conv->transposed ? 0 : 1] = factor.type().elements();
    const Var weights = product_.operand(1) * ops::reshape(factor, std::move(by_channel));
    if (!weights.constant()) {  // the budget for folding constants is spent
      product_ = {};
      return;
    }
    Builder& builder = *product_.builder;
    builder.add_origins({&product_, 1});
    product_ = builder.add(product_.producer()->op, {product_.operand(0), weights}, product_.type());
    if (bias_) bias_ = bias_ * factor;
  }

  Var product_;  // null once a step could not be folded, since the later steps then no longer follow the product
  Var bias_;
};

}  // namespace

Graph fold_into_weights(Graph graph, const PassContext& context) {
  const std::map<const Node*, Step> steps = find_steps(graph);
  if (steps.empty()) return graph;
  std::map<int, FoldedProduct> products;
  return rewrite(graph, context, [&](Builder&, const Node& node, std::span<const Var> inputs) -> Replacement {
    const auto found = steps.find(&node);
    if (found == steps.end()) return std::nullopt;
    const Step& step = found->second;
    // The first step's other input is the product itself.
    const Var before = inputs[1 - step.constant_input];
    if (!before.producer()) return std::nullopt;  // the product was folded to a constant
    FoldedProduct& product = products.try_emplace(step.product, before).first->second;
    return replace_with(product.fold(node.as<Binary>()->op, inputs[step.constant_input]));
  });
}

}  // namespace jumar
