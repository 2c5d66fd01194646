#include "runtime/plan/layers.hpp"

#include <algorithm>

#include "messages/plan/archive.hpp"
#include "messages/values/fail.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/plan/adjacency.hpp"
#include "runtime/plan/place/support.hpp"

namespace jumar {
namespace {

constexpr int kUnread = -1;
constexpr int kShared = -2;

/// A layer, and the nodes that it would replace, in order.
struct Candidate {
  Layer layer;
  std::vector<ValueId> inputs;
  std::vector<int> nodes;
};

class LayerFormer {
 public:
  LayerFormer(PlacedGraph& placed, const Planning& planning)
      : graph_(placed.graph),
        engine_of_(placed.engine_of),
        planning_(planning),
        cube_(planning.engines.with_role(hal::EngineRole::Matrix)),
        vector_(planning.engines.with_role(hal::EngineRole::Vector)),
        reader_(graph_.values.size(), kUnread),
        absorbed_(graph_.nodes.size()) {
    for (int node = 0; node < std::ssize(graph_.nodes); ++node) {
      for (const ValueId input : graph_.nodes[node].inputs) reader_[input] = reader_[input] == kUnread ? node : kShared;
    }
    for (const ValueId output : graph_.outputs) reader_[output] = kShared;
  }

  void form() {
    // Backwards, so that the later of two products gets their sum.
    for (int node = static_cast<int>(graph_.nodes.size()) - 1; node >= 0; --node) {
      std::optional<Candidate> plain = product_at(node);
      if (!plain) continue;
      add_bias(*plain);
      const std::optional<Candidate> banded = with_tail(*plain);
      if (banded && is_taken(*banded) && is_faster(*banded, *plain)) {
        replace(*banded);
      } else if (plain->layer.bias && fusable_part(*plain).bias && is_taken(*plain)) {
        replace(*plain);
      }
    }
    if (std::ranges::count(absorbed_, true) == 0) return;
    std::vector<int> engine_of;
    for (size_t node = 0; node < absorbed_.size(); ++node) {
      if (!absorbed_[node]) engine_of.push_back(engine_of_[node]);
    }
    graph_ = prune(std::move(graph_));
    JUMAR_ASSERT(graph_.nodes.size() == engine_of.size());
    engine_of_ = std::move(engine_of);
  }

 private:
  std::optional<Candidate> product_at(int index) const {
    const Node& node = graph_.nodes[index];
    if (engine_of_[index] != cube_ || node.inputs.size() != 2) return std::nullopt;
    if (node.as<MatMul>()) return Candidate{{MatMul()}, node.inputs, {index}};
    if (const Conv* conv = node.as<Conv>()) return Candidate{{*conv}, node.inputs, {index}};
    return std::nullopt;
  }

  ValueId result_of(const Candidate& candidate) const { return graph_.nodes[candidate.nodes.back()].outputs[0]; }

  /// The vector node that alone reads the candidate's result, keeps its type and has its options; or null.
  const Node* next(const Candidate& candidate) const {
    const int reader = reader_[result_of(candidate)];
    if (reader < 0 || absorbed_[reader] || engine_of_[reader] != vector_) return nullptr;
    const Node& node = graph_.nodes[reader];
    const std::vector<int>& origins = graph_.nodes[candidate.nodes.front()].origins;
    const NodeRules& rules = planning_.rules;
    const bool alike = &rules.of(node.origins) == &rules.of(origins) &&
                       rules.control_endpoint(node.origins) == rules.control_endpoint(origins);
    return alike && graph_.type(node.outputs[0]) == graph_.type(result_of(candidate)) ? &node : nullptr;
  }

  /// Takes in the next node if it adds an operand that `fits`.
  template <class Fits>
  bool take_addend(Candidate& candidate, Fits fits) const {
    const Node* node = next(candidate);
    const Binary* binary = node ? node->as<Binary>() : nullptr;
    if (!binary || binary->op != BinaryOp::Add) return false;
    const ValueId addend = node->inputs[node->inputs[0] == result_of(candidate) ? 1 : 0];
    if (!fits(graph_.values[addend])) return false;
    candidate.inputs.push_back(addend);
    candidate.nodes.push_back(reader_[result_of(candidate)]);
    return true;
  }

  /// Only a constant counts, since another branch's result would hold the product up.
  void add_bias(Candidate& candidate) const {
    const Shape& shape = graph_.type(result_of(candidate)).shape;
    const size_t axis = std::holds_alternative<Conv>(candidate.layer.product) ? 1 : shape.size() - 1;
    candidate.layer.bias = take_addend(candidate, [&](const GraphValue& addend) {
      return addend.constant && addend.type.shape[axis] == shape[axis] && addend.type.elements() == shape[axis];
    });
  }

  /// None where there is no tail, or where the device does not want it.
  std::optional<Candidate> with_tail(const Candidate& plain) const {
    const Type& result = graph_.type(result_of(plain));
    Candidate banded = plain;
    banded.layer.residual = take_addend(banded, [&](const GraphValue& addend) { return addend.type == result; });
    if (const Node* node = next(banded); node && node->as<Unary>()) {
      banded.layer.activation = node->as<Unary>()->op;
      banded.nodes.push_back(reader_[result_of(banded)]);
    }
    if (banded.nodes.size() == plain.nodes.size()) return std::nullopt;
    const Layer taken = fusable_part(banded);
    if (taken.residual != banded.layer.residual || taken.activation != banded.layer.activation) return std::nullopt;
    banded.layer = taken;
    return banded;
  }

  Layer fusable_part(const Candidate& candidate) const {
    const Kernel bound = jumar::bind(kernel_of(graph_, node_of(candidate)), planning_.hints());
    return planning_.engines.profile().model->fusable_part(bound);
  }

  Node node_of(const Candidate& candidate) const {
    Node layer{candidate.layer, candidate.inputs, {result_of(candidate)}};
    for (const int node : candidate.nodes) {
      layer.origins.insert(layer.origins.end(), graph_.nodes[node].origins.begin(), graph_.nodes[node].origins.end());
    }
    sort_unique(layer.origins);
    return layer;
  }

  bool is_taken(const Candidate& candidate) const {
    SupportCheck check(kernel_of(graph_, node_of(candidate)), planning_.engines, planning_.hints());
    return check.refusal(cube_, planning_.answers).empty();
  }

  double us_of(const Node& node, int engine) const {
    return planning_.engines.cost(engine, jumar::bind(kernel_of(graph_, node), planning_.hints())).us;
  }

  bool is_faster(const Candidate& banded, const Candidate& plain) const {
    double apart_us = us_of(node_of(plain), cube_);
    for (const int node : std::span(banded.nodes).subspan(plain.nodes.size()))
      apart_us += us_of(graph_.nodes[node], vector_);
    return us_of(node_of(banded), cube_) < apart_us;
  }

  /// The layer takes the place of its last node, where all its operands exist.
  void replace(const Candidate& candidate) {
    const int last = candidate.nodes.back();
    graph_.nodes[last] = node_of(candidate);
    engine_of_[last] = cube_;
    for (const int node : candidate.nodes) absorbed_[node] = node != last;
  }

  Graph& graph_;
  std::vector<int>& engine_of_;
  const Planning& planning_;
  int cube_;
  int vector_;
  std::vector<int> reader_;  // of each value
  std::vector<bool> absorbed_;
};

}  // namespace

PlacedGraph form_layers(PlacedGraph placed, const Planning& planning) {
  if (planning.engines.has_device() && planning.options.fuse) LayerFormer(placed, planning).form();
  return placed;
}

}  // namespace jumar
