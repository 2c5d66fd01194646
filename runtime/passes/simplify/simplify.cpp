#include "runtime/passes/simplify/simplify.hpp"

#include <cmath>

#include "runtime/passes/simplify/rules.hpp"

namespace jumar {
namespace rules {

std::vector<Operands> operands_of(Var x, BinaryOp op) {
  const auto* binary = x.made_by<Binary>();
  if (!binary || binary->op != op) return {};
  if (op != BinaryOp::Add && op != BinaryOp::Mul) return {{x.operand(0), x.operand(1)}};
  return {{x.operand(0), x.operand(1)}, {x.operand(1), x.operand(0)}};
}

Var operand_of(Var x, UnaryOp op) {
  const auto* unary = x.made_by<Unary>();
  return unary && unary->op == op ? x.operand(0) : Var();
}

std::optional<double> scalar_of(Var x) {
  return x.constant() && element_count(x.constant()->shape()) == 1 ? ops::uniform_value(x) : std::nullopt;
}

Scaled unscale(Var x) {
  for (const BinaryOp op : {BinaryOp::Mul, BinaryOp::Div}) {
    for (const auto& [value, factor] : operands_of(x, op)) {
      const auto number = scalar_of(factor);
      if (number && std::isnormal(static_cast<float>(*number)))
        return {value, op == BinaryOp::Mul ? *number : 1 / *number};
    }
  }
  return {x};
}

}  // namespace rules

namespace {

Var apply_rules(Var x, const rules::Sharing& sharing) {
  if (!x.producer()) return x;
  Var result = rules::drop_trivial(x);
  if (!result) result = rules::merge_transposes(x);
  if (!result) result = rules::fold_pad_into_conv(x);
  if (!result) result = rules::find_attention(x, sharing);
  if (!result && is_float(x.dtype())) result = rules::find_gelu(x);
  if (!result && is_float(x.dtype())) result = rules::find_normalize(x, sharing);
  // Scaled weights are rounded again, which only F32 hides: narrower types would show it, and F64's users ask for more.
  if (!result && x.dtype() == DType::F32) result = rules::fold_into_weights(x, sharing);
  return result ? result : x;
}

}  // namespace

Graph simplify(const Graph& graph, const PassContext& context) {
  const std::vector<std::vector<int>> consumers = consumers_of(graph);
  rules::Sharing sharing;
  return rewrite(
      graph, context,
      [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> std::optional<std::vector<Var>> {
        for (size_t i = 0; i < inputs.size(); ++i) {
          const std::vector<int>& readers = consumers[node.inputs[i]];
          if (readers.front() != readers.back()) sharing.mark(inputs[i]);
        }
        if (node.as<HostCall>()) return {};
        std::vector<Type> types;
        for (const ValueId output : node.outputs) types.push_back(graph.type(output));
        const auto body = node.body ? std::make_shared<Graph>(simplify(*node.body, context)) : nullptr;
        std::vector<Var> outputs = builder.add(node.op, inputs, std::move(types), body);
        outputs[0] = apply_rules(outputs[0], sharing);
        return outputs;
      });
}

}  // namespace jumar
