#include "runtime/plan/layers.hpp"

#include <algorithm>

#include "messages/plan/archive.hpp"
#include "messages/values/fail.hpp"
#include "runtime/passes/epilogue/epilogue.hpp"
#include "runtime/plan/place/support.hpp"
#include "runtime/plan/weight_layout.hpp"

namespace jumar {
namespace {

/// A layer, its inputs, and the nodes that it would replace.
struct Candidate {
  Layer layer;
  std::vector<ValueId> inputs;
  Epilogue epilogue;
};

int channel_axis_of(const Layer& layer) { return std::holds_alternative<Conv>(layer.product) ? 1 : -1; }

class LayerFormer {
 public:
  LayerFormer(PlacedGraph& placed, const Planning& planning)
      : graph_(placed.graph),
        engine_of_(placed.engine_of),
        planning_(planning),
        matrix_(planning.engines.with_role(hal::EngineRole::Matrix)),
        vector_(planning.engines.with_role(hal::EngineRole::Vector)),
        finder_(graph_, {.may_join = [this](int product, int node) { return may_join(product, node); }}) {}

  void form() {
    std::vector<Candidate> chosen;
    // Going backwards gives the sum of two products to the later one.
    for (int node = static_cast<int>(graph_.nodes.size()) - 1; node >= 0; --node) {
      if (std::optional<Candidate> best = best_layer_at(node)) {
        finder_.claim(best->epilogue);
        chosen.push_back(std::move(*best));
      }
    }
    if (!chosen.empty()) replace(chosen);
  }

 private:
  /// A node may join a product if it is vector work, and the user's options treat the two alike.
  bool may_join(int product, int node) const {
    const std::vector<int>& ours = graph_.nodes[product].origins;
    const std::vector<int>& theirs = graph_.nodes[node].origins;
    const NodeRules& rules = planning_.rules;
    return engine_of_[node] == vector_ && &rules.of(theirs) == &rules.of(ours) &&
           rules.control_endpoint(theirs) == rules.control_endpoint(ours);
  }

  std::optional<Candidate> best_layer_at(int node) const {
    std::optional<Candidate> plain = product_with_bias(node);
    if (!plain) return std::nullopt;
    std::optional<Candidate> banded = with_tail(*plain);
    if (banded && is_taken(*banded) && is_faster(*banded, *plain)) return banded;
    if (plain->layer.bias && fusable_part(*plain).bias && is_taken(*plain)) return plain;
    return std::nullopt;
  }

  std::optional<Candidate> product_with_bias(int index) const {
    const Node& node = graph_.nodes[index];
    if (engine_of_[index] != matrix_ || node.inputs.size() != 2) return std::nullopt;
    if (!node.as<MatMul>() && !node.as<Conv>()) return std::nullopt;
    Layer layer;
    if (const Conv* conv = node.as<Conv>()) layer.product = *conv;
    Candidate candidate{layer, node.inputs, finder_.after(index, channel_axis_of(layer))};

    // Only a constant counts as a bias, since another branch's result would hold the product up. The exception is the
    // correction of integer sums for a zero point, which is ready as soon as the product's operand is.
    const Size channels = candidate.epilogue.end().dim(channel_axis_of(layer));
    const auto is_bias = [&](Var addend) {
      return (addend.constant() || addend.dtype() == DType::I32) && addend.type().elements() == channels;
    };
    if (const Var bias = candidate.epilogue.take_per_channel(BinaryOp::Add, is_bias)) {
      candidate.layer.bias = true;
      candidate.inputs.push_back(bias.id);
    }
    return candidate;
  }

  /// `candidate` with a residual, an activation or both. Nothing if it has neither, or the device does not want them.
  std::optional<Candidate> with_tail(Candidate candidate) const {
    Layer& layer = candidate.layer;
    if (const Var residual = candidate.epilogue.take_residual()) {
      layer.residual = true;
      candidate.inputs.push_back(residual.id);
    }
    layer.activation = candidate.epilogue.take_unary();
    if (!layer.residual && !layer.activation) return std::nullopt;
    const Layer taken = fusable_part(candidate);
    if (taken.residual != layer.residual || taken.activation != layer.activation) return std::nullopt;
    layer = taken;
    return candidate;
  }

  static Node node_of(const Candidate& candidate) {
    return {candidate.layer, candidate.inputs, {candidate.epilogue.end().id}, candidate.epilogue.origins()};
  }

  Kernel bound_kernel(const Node& node) const { return jumar::bind(kernel_of(graph_, node), planning_.hints()); }

  Layer fusable_part(const Candidate& candidate) const {
    return planning_.engines.profile().model->fusable_part(bound_kernel(node_of(candidate)));
  }

  bool is_taken(const Candidate& candidate) const {
    SupportCheck check(kernel_of(graph_, node_of(candidate)), planning_.engines, planning_.hints());
    return check.refusal(matrix_, planning_.answers).empty();
  }

  double modelled_us(const Node& node, int engine) const {
    return planning_.engines.cost(engine, bound_kernel(node)).us;
  }

  bool is_faster(const Candidate& banded, const Candidate& plain) const {
    double apart_us = modelled_us(node_of(plain), matrix_);
    for (const int node : std::span(banded.epilogue.nodes()).subspan(plain.epilogue.nodes().size())) {
      apart_us += modelled_us(graph_.nodes[node], vector_);
    }
    return modelled_us(node_of(banded), matrix_) < apart_us;
  }

  /// Each layer takes the place of its last node, where all its operands exist. Its other nodes are then unread.
  void replace(const std::vector<Candidate>& layers) {
    std::vector<bool> absorbed(graph_.nodes.size());
    for (const Candidate& candidate : layers) {
      const int last = candidate.epilogue.nodes().back();
      for (const int node : candidate.epilogue.nodes()) absorbed[node] = node != last;
      graph_.nodes[last] = node_of(candidate);
      engine_of_[last] = matrix_;
    }
    std::vector<int> engine_of;
    for (size_t node = 0; node < absorbed.size(); ++node) {
      if (!absorbed[node]) engine_of.push_back(engine_of_[node]);
    }
    graph_ = prune(std::move(graph_));
    JUMAR_ASSERT(graph_.nodes.size() == engine_of.size());
    engine_of_ = std::move(engine_of);
  }

  Graph& graph_;
  std::vector<int>& engine_of_;
  const Planning& planning_;
  int matrix_;
  int vector_;
  EpilogueFinder finder_;
};

}  // namespace

PlacedGraph form_layers(PlacedGraph placed, const Planning& planning) {
  if (!planning.engines.has_device() || !planning.options.fuse) return placed;
  LayerFormer(placed, planning).form();
  return lay_out_weights(std::move(placed), planning);
}

}  // namespace jumar
