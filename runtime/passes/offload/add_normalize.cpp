#include <algorithm>
#include <map>

#include "runtime/passes/offload/rules.hpp"

// A transformer normalises each residual sum. The sum is often read again, so an AddNormalize gives both, and takes the
// place of the addition.

namespace jumar::offloading {
namespace {

using namespace pattern;

/// A constant operand would be a bias, which a product adds for free.
bool adds_two_variables(Var sum) {
  const auto fits = [&](Var x) { return !x.constant() && x.shape() == sum.shape(); };
  return fits(sum.operand(0)) && fits(sum.operand(1));
}

/// For each addition that can be joined, the Normalize that reads it. Its parameters must exist by then, so they must
/// be constants.
std::map<const Node*, const Node*> find_pairs(const Graph& graph, const OffloadTarget& target) {
  static const Pattern sum = (any() + any()).where(adds_two_variables);
  static const Pattern normalized = op<Normalize>({sum, constant()});
  std::map<const Node*, const Node*> pairs;
  for (const Node& node : graph.nodes) {
    const Var y = Var::of(graph, node.outputs[0]);
    if (!match(normalized, y) || (node.inputs.size() > 2 && !y.operand(2).constant())) continue;
    if (!target.adds_in_layer(y.type())) pairs.emplace(y.operand(0).producer(), &node);
  }
  return pairs;
}

/// Returns (normalised, sum), or nothing if the device does not take it.
std::vector<Var> add_joined(const Graph& graph, const Node& norm, std::span<const Var> addends,
                            const OffloadTarget& target) {
  Builder& builder = *addends[0].builder;
  const Normalize& settings = *norm.as<Normalize>();
  const Type& type = addends[0].type();
  std::vector<Var> inputs(addends.begin(), addends.end());
  for (const ValueId parameter : std::span(norm.inputs).subspan(1)) {
    inputs.push_back(ops::reshape(builder.constant(graph.values[parameter].constant), graph.type(parameter).shape));
  }
  // An NPU's layer normalisation always adds a bias.
  if (settings.center && norm.inputs.size() == 2) {
    inputs.push_back(builder.constant(Tensor::zeros(type.dtype, evaluate(inputs.back().shape()))));
  }
  Kernel kernel{AddNormalize{settings}, {}, {type, type}};
  for (const Var input : inputs) kernel.inputs.push_back(input.type());
  builder.add_origins(std::array{Var::of(graph, norm.outputs[0])});
  if (!target.takes(kernel, builder.origins())) return {};
  return builder.add(kernel.op, inputs, kernel.outputs);
}

}  // namespace

Graph form_add_normalize(Graph graph, const PassContext& context, const OffloadTarget& target) {
  const std::map<const Node*, const Node*> pairs = find_pairs(graph, target);
  if (pairs.empty()) return graph;
  std::map<const Node*, Var> normalized;
  return rewrite(graph, context, [&](Builder&, const Node& node, std::span<const Var> inputs) -> Replacement {
    if (const auto done = normalized.find(&node); done != normalized.end()) return replace_with(done->second);
    const auto pair = pairs.find(&node);
    if (pair == pairs.end()) return std::nullopt;
    const std::vector<Var> results = add_joined(graph, *pair->second, inputs, target);
    if (results.empty()) return std::nullopt;
    normalized[pair->second] = results[0];
    return replace_with(results[1]);
  });
}

}  // namespace jumar::offloading
