#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// The optimisers of ai.onnx.preview.training, each of which updates tensors from their gradients.

namespace jumar::frontend {
namespace {

/// What an optimiser needs to update one tensor, all in that tensor's type.
struct Update {
  Var rate;
  Var count;  // of the updates so far
  Var x;
  Var gradient;  // with the regularisation term
  std::vector<Var> state;
};

/// Inputs are (R, T, tensors..., gradients..., each kind of state...). `update` returns a new tensor and its new state.
std::vector<Var> update_all(Context& node, size_t states, std::vector<Var> (*update)(Context&, const Update&)) {
  const std::vector<Var> inputs = node.inputs();
  require(inputs.size() > 2 && (inputs.size() - 2) % (2 + states) == 0, "each tensor needs {} inputs", 2 + states);
  const size_t tensors = (inputs.size() - 2) / (2 + states);
  std::vector<Var> outputs(tensors * (1 + states));
  for (size_t i = 0; i < tensors; ++i) {
    const Var x = inputs[2 + i];
    Update step{ops::cast(inputs[0], x.dtype()), ops::cast(inputs[1], x.dtype()), x,
                x * node.real("norm_coefficient", 0) + inputs[2 + tensors + i]};
    for (size_t kind = 0; kind < states; ++kind) step.state.push_back(inputs[2 + (2 + kind) * tensors + i]);
    const std::vector<Var> updated = update(node, step);
    for (size_t kind = 0; kind < updated.size(); ++kind) outputs[kind * tensors + i] = updated[kind];
  }
  return outputs;
}

/// `value`, or 1 in the first update.
Var after_first_step(const Update& step, Var value) {
  return ops::select(ops::binary(BinaryOp::Less, 0.0, step.count), value, ops::scalar_like(value, 1));
}

Var root_plus_epsilon(Context& node, Var squares) {
  return ops::unary(UnaryOp::Sqrt, squares) + node.real("epsilon", 1e-6F);
}

std::vector<Var> adagrad_step(Context& node, const Update& step) {
  const Var squares = step.state[0] + step.gradient * step.gradient;
  const Var rate = step.rate / (1.0 + step.count * node.real("decay_factor", 0));
  return {step.x - rate * step.gradient / root_plus_epsilon(node, squares), squares};
}

std::vector<Var> adam_step(Context& node, const Update& step) {
  const double alpha = node.real("alpha", 0.9F);
  const double beta = node.real("beta", 0.999F);
  const Var mean = alpha * step.state[0] + (1 - alpha) * step.gradient;
  const Var squares = beta * step.state[1] + (1 - beta) * step.gradient * step.gradient;
  const Var correction = ops::unary(UnaryOp::Sqrt, 1.0 - ops::binary(BinaryOp::Pow, beta, step.count)) /
                         (1.0 - ops::binary(BinaryOp::Pow, alpha, step.count));
  const Var x = step.x - step.rate * after_first_step(step, correction) * (mean / root_plus_epsilon(node, squares));
  return {x * (1.0 - node.real("norm_coefficient_post", 0)), mean, squares};
}

std::vector<Var> momentum_step(Context& node, const Update& step) {
  const double alpha = node.real("alpha");
  const Var beta = after_first_step(step, ops::scalar_like(step.x, node.real("beta")));
  const Var velocity = alpha * step.state[0] + beta * step.gradient;
  const bool nesterov = node.choice("mode", {"standard", "nesterov"}) == 1;
  return {step.x - step.rate * (nesterov ? step.gradient + alpha * velocity : velocity), velocity};
}

}  // namespace

void add_optimizers(Registry& registry) {
  registry.add("ai.onnx.preview.training.Adagrad", 1, [](Context& node) { return update_all(node, 1, adagrad_step); });
  registry.add("ai.onnx.preview.training.Adam", 1, [](Context& node) { return update_all(node, 2, adam_step); });
  registry.add("ai.onnx.preview.training.Momentum", 1,
               [](Context& node) { return update_all(node, 1, momentum_step); });
}

}  // namespace jumar::frontend
