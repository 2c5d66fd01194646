#include "runtime/onnx/ops/apply.hpp"

#include "runtime/onnx/registry.hpp"

namespace jumar::frontend {
namespace {

class ContentsOf final : public Contents {
 public:
  explicit ContentsOf(Context& node) : node_(node) {}
  std::vector<Size> sizes(Var x) override { return node_.sizes(x); }
  Tensor tensor(Var x) override { return node_.contents(x); }

 private:
  Context& node_;
};

}  // namespace

std::vector<Var> apply_all(Context& node, const std::string& op_type, const std::vector<Var>& inputs, size_t outputs,
                           Attributes attributes) {
  const Registry::Table& table = builtin_operators().table();
  const auto found = table.find(op_type);
  if (found == table.end()) fail(ErrorCode::Unsupported, "{} cannot be part of {}", op_type, node.op().op_type);
  SourceOperator op{.op_type = op_type, .opset = kNewestOpset, .attributes = std::move(attributes)};
  op.definition = found->second;
  const SourceNode step{std::make_shared<const SourceOperator>(std::move(op)), std::vector<int>(inputs.size()),
                        std::vector<int>(outputs)};
  ContentsOf contents(node);
  // The first input's builder may be that of a loop's body.
  return std::get<std::vector<Var>>(lower(step, inputs, *inputs[0].builder, contents));
}

Var apply(Context& node, const std::string& op_type, const std::vector<Var>& inputs, Attributes attributes) {
  return apply_all(node, op_type, inputs, 1, std::move(attributes))[0];
}

}  // namespace jumar::frontend
