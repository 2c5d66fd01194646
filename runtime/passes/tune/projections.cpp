#include <algorithm>
#include <map>
#include <set>

#include "runtime/passes/tune/passes.hpp"

namespace jumar::tuning {
namespace {

/// Whether the PackedConv that made `y` is a float matmul with at most a constant bias, whose columns fill whole
/// panels.
bool has_plain_tail_and_whole_panels(Var y) {
  const PackedConv& work = *work_of<PackedConv>(y.producer());
  if (!work.kernel.empty() || work.arithmetic == Arithmetic::Int8) return false;
  if (work.tail.residual || work.tail.activation != Activation{}) return false;
  return y.dim(-1).value() % kPanelColumns == 0 && (!work.tail.bias || y.operand(2).constant());
}

bool is_plain_projection(const Graph& graph, const Node& node) {
  using namespace pattern;
  static const Pattern projection =
      tuned<PackedConv>({any(), tuned<PackWeights>({constant()})}).where(has_plain_tail_and_whole_panels);
  return match(projection, Var::of(graph, node.outputs[0])).has_value();
}

/// The node behind the views that lead to `x`, if nothing else reads any of them.
const Node* behind_views(const Graph& graph, const std::vector<std::vector<int>>& consumers, ValueId x) {
  while (consumers[x].size() == 1) {
    const Node* node = graph.producer(x);
    if (!node || !(node->as<View>() || node->as<Reshape>())) return node;
    x = node->inputs[0];
  }
  return nullptr;
}

Var constant_of(Builder& builder, const Graph& graph, ValueId value) {
  return ops::reshape(builder.constant(graph.values[value].constant), graph.type(value).shape);
}

/// Adds one matmul whose result is the results of `parts`, side by side.
Var add_merged(Builder& builder, const Graph& graph, const std::vector<const Node*>& parts, Var x) {
  PackedConv work = *work_of<PackedConv>(parts[0]);
  std::vector<Var> weights;
  std::vector<Var> biases;
  std::set<int> origins;
  Size columns;
  for (const Node* part : parts) {
    const bool has_bias = work_of<PackedConv>(part)->tail.bias;
    const Size& width = graph.type(part->outputs[0]).shape.back();
    weights.push_back(constant_of(builder, graph, graph.producer(part->inputs[1])->inputs[0]));
    biases.push_back(has_bias ? constant_of(builder, graph, part->inputs[2])
                              : builder.constant(Tensor::zeros(DType::F32, {width.value()})));
    origins.insert(part->origins.begin(), part->origins.end());
    work.tail.bias |= has_bias;
    columns += width;
  }
  builder.set_origins({origins.begin(), origins.end()});
  Type packed = graph.type(parts[0]->inputs[1]);
  packed.shape[1] = floor_div(columns, kPanelColumns);
  std::vector<Var> inputs = {x,
                             add_tuned({*work_of<PackWeights>(graph.producer(parts[0]->inputs[1]))}, weights, packed)};
  if (work.tail.bias) inputs.push_back(ops::concat(biases, 0));
  Type result = graph.type(parts[0]->outputs[0]);
  result.shape.back() = columns;
  return add_tuned({std::move(work)}, inputs, std::move(result));
}

}  // namespace

Graph merge_projections(const Graph& graph, const PassContext& context) {
  const std::vector<std::vector<int>> consumers = consumers_of(graph);
  std::map<const Node*, std::vector<const Node*>> siblings;
  for (const Node& node : graph.nodes) {
    if (!node.as<Attention>()) continue;
    std::map<ValueId, std::vector<const Node*>> by_input;
    for (const ValueId operand : std::span(node.inputs).first(3)) {
      const Node* source = behind_views(graph, consumers, operand);
      if (source && is_plain_projection(graph, *source)) by_input[source->inputs[0]].push_back(source);
    }
    for (const auto& [input, parts] : by_input) {
      if (parts.size() == 1) continue;
      for (const Node* part : parts) siblings[part] = parts;
    }
  }
  if (siblings.empty()) return graph;
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    const auto found = siblings.find(&node);
    if (found == siblings.end()) return {};
    auto width = [&](const Node* part) { return graph.type(part->outputs[0]).shape.back(); };
    Size first;
    for (auto part = found->second.begin(); *part != &node; ++part) first += width(*part);
    // The builder merges equal nodes, so all siblings slice the same one.
    return replace_with(ops::slice(add_merged(builder, graph, found->second, inputs[0]), -1, first, width(&node)));
  });
}

}  // namespace jumar::tuning
