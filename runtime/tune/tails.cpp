#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runtime/tune/passes.hpp"

namespace jumar::tuning {
namespace {

/// A kernel and the nodes after it that its tail does the work of.
struct Chain {
  const Node* kernel = nullptr;
  ValueId end = -1;
  Activation activation;
  ValueId scale = -1;
  ValueId bias = -1;
  ValueId residual = -1;
};

/// Follows a kernel's result forwards, for as long as nothing else reads the values on the way.
class TailFinder {
 public:
  TailFinder(const Graph& graph, const std::vector<std::vector<int>>& consumers)
      : graph_(graph), consumers_(consumers) {}

  Chain find(const Node& kernel) {
    Chain chain{&kernel, kernel.outputs[0]};
    const Size columns = graph_.type(chain.end).shape.back();
    auto per_column = [&](ValueId operand, ValueId x) {
      const Type& type = graph_.type(operand);
      return type.elements() == 1 ||
             (type.elements() == columns && type.shape.back() == columns && graph_.type(x).shape.back() == columns);
    };
    auto whole = [&](ValueId operand, ValueId x) { return graph_.type(operand).shape == graph_.type(x).shape; };

    if (graph_.type(chain.end).dtype == DType::I32) {
      const Node* cast = sole_reader(past_reshapes(chain.end));
      if (!cast || !cast->as<Cast>() || graph_.type(cast->outputs[0]).dtype != DType::F32) return chain;
      ValueId scaled = cast->outputs[0];
      chain.scale = take(scaled, BinaryOp::Mul, per_column);
      if (chain.scale < 0) return chain;
      chain.end = scaled;
    }
    chain.bias = take(chain.end, BinaryOp::Add, per_column);
    chain.residual = take(chain.end, BinaryOp::Add, whole);
    if (const Match found = match_activation(past_reshapes(chain.end)); found.end >= 0) {
      chain.activation = found.activation;
      chain.end = found.end;
    }
    return chain;
  }

 private:
  struct Match {
    Activation activation;
    ValueId end = -1;
  };

  const Node* sole_reader(ValueId x) const {
    const std::vector<int>& readers = consumers_[x];
    return readers.size() == 1 && readers[0] != kGraphOutput ? &graph_.nodes[readers[0]] : nullptr;
  }

  ValueId past_reshapes(ValueId x) const {
    for (const Node* next = nullptr; (next = sole_reader(x)) && next->as<Reshape>(); x = next->outputs[0]) {
      if (graph_.type(next->outputs[0]).dtype != graph_.type(x).dtype) break;
    }
    return x;
  }

  /// The other operand, if `node` is `op` on `x` and keeps its shape; or else -1.
  ValueId partner(const Node* node, BinaryOp op, ValueId x) const {
    const Binary* binary = node ? node->as<Binary>() : nullptr;
    if (!binary || binary->op != op || graph_.type(node->outputs[0]).shape != graph_.type(x).shape) return -1;
    if (node->inputs[0] == x) return node->inputs[1];
    const bool commutes = op == BinaryOp::Add || op == BinaryOp::Mul || op == BinaryOp::Min || op == BinaryOp::Max;
    return commutes && node->inputs[1] == x ? node->inputs[0] : -1;
  }

  std::optional<float> number(ValueId x) const {
    if (x < 0 || !graph_.values[x].constant || graph_.type(x).elements() != 1) return {};
    const auto value = static_cast<float>(graph_.values[x].constant->tensor().number_at(0));
    return std::isnan(value) ? std::nullopt : std::optional(value);
  }

  /// Moves `end` past an `op` whose other operand fits, and returns that operand. A sum of two kernels goes to one.
  template <class Fits>
  ValueId take(ValueId& end, BinaryOp op, const Fits& fits) {
    const ValueId x = past_reshapes(end);
    const Node* node = sole_reader(x);
    const ValueId operand = partner(node, op, x);
    if (operand < 0 || !fits(operand, x) || !taken_.insert(node).second) return -1;
    end = node->outputs[0];
    return operand;
  }

  static Match match_function(const Node* node) {
    using enum Activation::Function;
    const Unary* unary = node->as<Unary>();
    if (!unary) return {};
    switch (unary->op) {
      case UnaryOp::Relu: return {{.low = 0}, node->outputs[0]};
      case UnaryOp::Sigmoid: return {{Sigmoid}, node->outputs[0]};
      case UnaryOp::Tanh: return {{Tanh}, node->outputs[0]};
      case UnaryOp::Gelu: return {{Gelu}, node->outputs[0]};
      case UnaryOp::GeluTanh: return {{GeluTanh}, node->outputs[0]};
      default: return {};
    }
  }

  /// Any of a factor, a term and two bounds, in that order, starting with `node`.
  Match match_clamped_line(const Node* node, ValueId x) const {
    Match match;
    auto step = [&](BinaryOp op, float& field) {
      const std::optional<float> value = number(partner(node, op, x));
      if (!value) return;
      field = *value;
      match.end = x = node->outputs[0];
      node = sole_reader(x);
    };
    step(BinaryOp::Mul, match.activation.scale);
    step(BinaryOp::Add, match.activation.shift);
    step(BinaryOp::Max, match.activation.low);
    step(BinaryOp::Min, match.activation.high);
    if (match.activation.low == Activation{}.low && number(partner(node, BinaryOp::Max, x)) <= match.activation.high) {
      step(BinaryOp::Max, match.activation.low);
    }
    return match;
  }

  Match match_ungated(const Node* node, ValueId x) const {
    const Match function = match_function(node);
    return function.end >= 0 ? function : match_clamped_line(node, x);
  }

  /// Select(x < 0, x * slope, x)
  Match match_leaky(const Node& select, ValueId x) const {
    if (!select.as<Select>() || select.inputs[2] != x) return {};
    if (sole_reader(select.inputs[0]) != &select || sole_reader(select.inputs[1]) != &select) return {};
    const std::optional<float> slope = number(partner(graph_.producer(select.inputs[1]), BinaryOp::Mul, x));
    if (!slope || number(partner(graph_.producer(select.inputs[0]), BinaryOp::Less, x)) != 0) return {};
    return {{.function = Activation::Function::Leaky, .slope = *slope}, select.outputs[0]};
  }

  Match match_activation(ValueId x) const {
    const std::vector<int>& readers = consumers_[x];
    if (readers.empty() || readers.back() == kGraphOutput) return {};
    const Node& first = graph_.nodes[readers.front()];
    const Node& last = graph_.nodes[readers.back()];
    if (readers.size() == 1) return match_ungated(&first, x);
    if (readers.size() == 3) return match_leaky(last, x);
    Match gate = readers.size() == 2 ? match_ungated(&first, x) : Match();
    if (gate.end < 0 || sole_reader(gate.end) != &last || partner(&last, BinaryOp::Mul, x) != gate.end) return {};
    gate.activation.gated = true;
    return {gate.activation, last.outputs[0]};
  }

  const Graph& graph_;
  const std::vector<std::vector<int>>& consumers_;
  std::set<const Node*> taken_;
};

/// The origins of the nodes from a chain's kernel to its end.
std::vector<int> origins_of(const Graph& graph, const Chain& chain, const std::vector<std::vector<int>>& consumers) {
  std::set<int> origins(chain.kernel->origins.begin(), chain.kernel->origins.end());
  for (ValueId x = chain.kernel->outputs[0]; x != chain.end;) {
    const Node& next = graph.nodes[consumers[x].front()];
    origins.insert(next.origins.begin(), next.origins.end());
    x = next.outputs[0];
  }
  return {origins.begin(), origins.end()};
}

Var add_with_tail(const Graph& graph, const Chain& chain, const std::vector<Var>& mapped) {
  const Shape& shape = graph.type(chain.kernel->outputs[0]).shape;
  std::vector<Var> inputs;
  for (const ValueId input : chain.kernel->inputs) inputs.push_back(mapped[input]);
  for (const ValueId operand : {chain.scale, chain.bias}) {
    if (operand < 0) continue;
    inputs.push_back(
        ops::broadcast_to(ops::reshape(mapped[operand], {graph.type(operand).elements()}), {shape.back()}));
  }
  if (chain.residual >= 0) inputs.push_back(mapped[chain.residual]);

  TunedKernel kernel = *chain.kernel->as<Tuned>()->kernel;
  auto* conv = std::get_if<PackedConv>(&kernel.work);
  (conv ? conv->tail : std::get<DepthwiseConv>(kernel.work).tail) = {chain.scale >= 0, chain.bias >= 0,
                                                                     chain.residual >= 0, chain.activation};
  return add_tuned(std::move(kernel), inputs, {DType::F32, shape});
}

}  // namespace

Graph attach_tails(const Graph& graph, const PassContext& context) {
  const std::vector<std::vector<int>> consumers = consumers_of(graph);
  TailFinder finder(graph, consumers);
  std::map<ValueId, Chain> chains;  // by their ends, where all their operands exist
  // The later of two kernels gets their sum, so that the order of the work stays.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!work_of<PackedConv>(&*node) && !work_of<DepthwiseConv>(&*node)) continue;
    const Chain chain = finder.find(*node);
    if (chain.end != node->outputs[0]) chains[chain.end] = chain;
  }
  std::vector<Var> mapped(graph.values.size());
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    for (size_t i = 0; i < inputs.size(); ++i) mapped[node.inputs[i]] = inputs[i];
    const auto found = chains.find(node.outputs[0]);
    if (found == chains.end()) return {};
    builder.set_origins(origins_of(graph, found->second, consumers));
    return replace_with(add_with_tail(graph, found->second, mapped));
  });
}

}  // namespace jumar::tuning
