#include "runtime/onnx/lower.hpp"

#include "runtime/onnx/load/function.hpp"
#include "runtime/onnx/registry.hpp"

namespace jumar::frontend {

Lowered lower(const SourceNode& node, std::span<const Var> inputs, Builder& builder, Contents& contents) {
  if (const auto& function = node.op->function) {
    if (function->body) return function->body;
    std::vector<const Type*> types;
    for (const Var input : inputs) types.push_back(&input.type());
    return function->body_for(types);
  }

  const OperatorDefinition& definition = *node.op->definition;
  Context context(node, inputs, builder, contents);
  std::vector<Var> outputs = definition.one ? std::vector{definition.one(context)} : definition.many(context);
  context.check_all_read();
  outputs.resize(node.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    require(outputs[i] || !context.wants_output(i), "the operator has no output {}", i);
  }
  return outputs;
}

}  // namespace jumar::frontend
