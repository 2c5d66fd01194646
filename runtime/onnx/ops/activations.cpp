#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"
#include "runtime/onnx/ops/random.hpp"

// Activations of several steps, the Softmax family and Dropout.

namespace jumar::frontend {
namespace {

using namespace ops;

/// Computes `formula` in a wide type, so that a 16-bit result is rounded once.
template <Var (*formula)(Context&, Var)>
Var activation(Context& node) {
  const Var x = node.input(0);
  return cast(formula(node, widened(x)), x.dtype());
}

Var if_negative(Var x, Var replacement) { return select(binary(BinaryOp::Less, x, 0.0), replacement, x); }

Var celu(Context& node, Var x) {
  const float alpha = node.real("alpha", 1);
  return if_negative(x, unary(UnaryOp::Expm1, x / alpha) * alpha);
}

Var elu(Context& node, Var x) { return if_negative(x, unary(UnaryOp::Expm1, x) * node.real("alpha", 1)); }

Var selu(Context& node, Var x) {
  const bool first_opset = node.opset() < 6;
  const float alpha = node.real("alpha", first_opset ? 1.6732F : 1.67326319F);
  return if_negative(x, unary(UnaryOp::Expm1, x) * alpha) * node.real("gamma", first_opset ? 1.0507F : 1.05070102F);
}

Var hard_sigmoid(Context& node, Var x) { return clamp(x * node.real("alpha", 0.2F) + node.real("beta", 0.5F), 0, 1); }
Var hard_swish(Context&, Var x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }
Var leaky_relu(Context& node, Var x) { return if_negative(x, x * node.real("alpha", 0.01F)); }
Var mish(Context&, Var x) { return x * unary(UnaryOp::Tanh, unary(UnaryOp::Softplus, x)); }
Var softsign(Context&, Var x) { return x / (unary(UnaryOp::Abs, x) + 1.0); }

Var swish(Context& node, Var x) {
  const float alpha = node.real("alpha", 1);
  return x * unary(UnaryOp::Sigmoid, alpha == 1 ? x : x * alpha);
}

Var swiglu(Context& node, Var gate) {
  const Var values = widened(node.input(1));
  require(values.rank() == gate.rank(), "the gate and the values differ in rank");
  for (int axis = 0; axis < gate.rank(); ++axis) {
    require(node.symbols().equal(gate.dim(axis), values.dim(axis)), "the gate and the values differ in shape");
  }
  return swish(node, gate) * values;
}

Var thresholded_relu(Context& node, Var x) {
  return select(binary(BinaryOp::Less, node.real("alpha", 1), x), x, scalar_like(x, 0));
}

Var shrink(Context& node, Var x) {
  const float bias = node.real("bias", 0);
  const float threshold = node.real("lambd", 0.5F);
  const Var upper = select(binary(BinaryOp::Less, threshold, x), x - bias, scalar_like(x, 0));
  return select(binary(BinaryOp::Less, x, -threshold), x + bias, upper);
}

Var gelu(Context& node) {
  return unary(node.choice("approximate", {"none", "tanh"}) == 1 ? UnaryOp::GeluTanh : UnaryOp::Gelu, node.input(0));
}

Var parametric_relu(Context& node) {
  const Var x = node.input(0);
  Var slope = node.input(1);
  // Before broadcasting came to ONNX, a list of slopes had one for each channel.
  if (node.opset() < 7 && slope.rank() == 1 && x.rank() > 2) slope = along(slope, 1, x.rank());
  return if_negative(x, x * conform(slope, x.shape()));
}

Var log_softmax(Var x, int64_t axis) {
  const Var shifted = widened(x) - widened(reduce(ReduceOp::Max, x, {axis}));
  return cast(shifted - unary(UnaryOp::Log, reduce(ReduceOp::Sum, unary(UnaryOp::Exp, shifted), {axis})), x.dtype());
}

Var hardmax(Var x, int64_t axis) {
  const Var candidates = positions(*x.builder, x.dim(axis), static_cast<int>(axis), x.rank());
  return cast(equal(candidates, reduce(ReduceOp::ArgMax, x, {axis})), x.dtype());
}

/// Before opset 13, these work on all the axes from `axis` on, as one.
template <Var (*rule)(Var, int64_t)>
Var softmax_family(Context& node) {
  const Var x = node.input(0);
  const int axis = normalize_axis(node.integer("axis", node.opset() < 13 ? 1 : -1), x.rank());
  if (node.opset() >= 13) return rule(x, axis);
  const Shape merged = joined(sizes_between(x, 0, axis), {product(sizes_between(x, axis, x.rank()))});
  return reshape(rule(reshape(x, merged), axis), x.shape());
}

std::vector<Var> dropout(Context& node) {
  const Var x = node.input(0);
  Builder& builder = node.builder();
  Var ratio;
  Var training;
  if (node.opset() < 12) {
    node.ignore("ratio");
    node.ignore("is_test");
  } else {
    ratio = node.optional_input(1);
    training = node.optional_input(2);
  }
  if (!training || node.symbols().equal(node.size(training), 0)) {
    node.ignore("seed");
    return {x, full(builder, node.opset() < 10 ? x.dtype() : DType::Bool, x.shape(), 1)};
  }
  ratio = ratio ? cast(reshape(ratio, {}), DType::F32) : scalar(builder, DType::F32, 0.5);
  const Var kept = binary(BinaryOp::LessOrEqual, ratio, random_uniform(node, DType::F32, x.shape()));
  const Var wide = widened(x);
  return {cast(select(kept, wide / cast(1.0 - ratio, wide.dtype()), scalar_like(wide, 0)), x.dtype()), kept};
}

}  // namespace

void add_activations(Registry& registry) {
  registry.add("Celu", 12, activation<celu>);
  registry.add("Dropout", 1, dropout, "Drops nothing unless `training_mode` is true.");
  registry.add("Elu", 1, activation<elu>);
  registry.add("Gelu", 20, gelu);
  registry.add("HardSigmoid", 1, activation<hard_sigmoid>);
  registry.add("HardSwish", 14, activation<hard_swish>);
  registry.add("Hardmax", 1, softmax_family<hardmax>);
  registry.add("LeakyRelu", 1, activation<leaky_relu>);
  registry.add("LogSoftmax", 1, softmax_family<log_softmax>);
  registry.add("Mish", 18, activation<mish>);
  registry.add("PRelu", 1, parametric_relu);
  registry.add("Selu", 1, activation<selu>);
  registry.add("Shrink", 9, activation<shrink>);
  registry.add("Softmax", 1, softmax_family<softmax>);
  registry.add("Softsign", 1, activation<softsign>);
  registry.add("SwiGLU", 28, activation<swiglu>);
  registry.add("Swish", 24, activation<swish>);
  registry.add("ThresholdedRelu", 10, activation<thresholded_relu>);
}

}  // namespace jumar::frontend
