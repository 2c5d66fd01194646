#include "runtime/ir/rules.hpp"

#include "messages/plan/op_traits.hpp"

namespace jumar {

void Sharing::mark(Var x) {
  if (x.id >= std::ssize(shared_)) shared_.resize(x.id + 1);
  shared_[x.id] = true;
}

bool Sharing::is_shared(Var x) const { return x && x.id < std::ssize(shared_) && shared_[x.id]; }

Graph apply_rule(const Graph& graph, const PassContext& context, const ValueRule& rule) {
  const std::vector<std::vector<int>> consumers = consumers_of(graph);
  Sharing sharing;
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::vector<int>& readers = consumers[node.inputs[i]];
      if (readers.front() != readers.back()) sharing.mark(inputs[i]);
    }
    if (has_trait(node.op, Trait::CopiedVerbatim)) return std::nullopt;

    std::vector<Type> types;
    for (const ValueId output : node.outputs) types.push_back(graph.type(output));
    std::vector<Var> outputs = builder.add(node.op, inputs, std::move(types), node.body);
    if (!outputs[0].producer()) return outputs;  // it was folded to a constant
    if (const Var replacement = rule(outputs[0], sharing)) outputs[0] = replacement;
    return outputs;
  });
}

}  // namespace jumar
