#include "runtime/passes/offload/rules.hpp"

// Finds the activations that take several primitives, and that an NPU has one operator for.

namespace jumar::offloading {
namespace {

using namespace pattern;
using Function = Activate::Function;

Pattern clamp(const Pattern& x, const Pattern& low, const Pattern& high) {
  return binary(BinaryOp::Min, binary(BinaryOp::Max, x, low), high);
}

bool is_hard_sigmoid(Var y) { return y.made_by<Activate>()->function == Function::HardSigmoid; }

struct ActivatePattern {
  Pattern x = any();
  Pattern slope = number();
  Pattern low = number();
  Pattern high = number();
  /// A HardSwish's gate has already been replaced. Clip comes last, since a HardSigmoid ends in one.
  std::vector<std::pair<Function, Pattern>> forms = {
      {Function::Silu, x * unary(UnaryOp::Sigmoid, x)},
      {Function::Mish, x * unary(UnaryOp::Tanh, unary(UnaryOp::Softplus, x))},
      {Function::HardSigmoid, clamp(x * about(1.0 / 6) + number(0.5), number(0), number(1))},
      {Function::HardSwish, x * op<Activate>({x}).where(is_hard_sigmoid)},
      {Function::LeakyRelu, op<Select>({binary(BinaryOp::Less, x, number(0)), x * slope, x})},
      {Function::Clip, clamp(x, low, high)}};
};

}  // namespace

Var form_activate(Var y, const OffloadTarget& target) {
  static const ActivatePattern parts;
  // The composite keeps its numbers as F32.
  if (!is_float(y.dtype()) || y.dtype() == DType::F64) return {};
  for (const auto& [function, form] : parts.forms) {
    const std::optional<Match> found = match(form, y);
    if (!found) continue;
    const auto read = [&](const Pattern& part) { return static_cast<float>(found->number(part)); };
    const Activate activate{function, read(parts.slope), read(parts.low), read(parts.high)};
    if (activate.low > activate.high) continue;
    if (const Var formed = add_if_taken(target, activate, {(*found)[parts.x]}, y.type(), found->computed()))
      return formed;
  }
  return {};
}

}  // namespace jumar::offloading
