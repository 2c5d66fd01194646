#include "runtime/ir/composites.hpp"

#include <algorithm>
#include <cmath>

#include "messages/plan/op_traits.hpp"
#include "messages/values/fail.hpp"
#include "runtime/ir/operands.hpp"

namespace jumar {
namespace {

using namespace ops;

Var clamp(Var x, double low, double high) { return binary(BinaryOp::Min, binary(BinaryOp::Max, x, low), high); }

bool is_scalar_one(Var x) { return x.type().elements() == 1 && uniform_value(x) == 1.0; }

/// Has one overload for each composite. expand_composite casts the results to the output's type.
struct Expansion {
  std::span<const Var> inputs;
  const Type& output;

  Var optional_input(size_t index) const { return index < inputs.size() ? inputs[index] : Var(); }

  std::vector<Var> operator()(const Softmax& softmax) const {
    const Var x = widened(inputs[0]);
    const Var powers = unary(UnaryOp::Exp, x - reduce(ReduceOp::Max, x, {softmax.axis}));
    return {powers * unary(UnaryOp::Reciprocal, reduce(ReduceOp::Sum, powers, {softmax.axis}))};
  }

  std::vector<Var> operator()(const Normalize& normalize) const {
    Var x = widened(inputs[0]);
    if (normalize.center) x = x - mean(x, {-1});
    x = x * unary(UnaryOp::Reciprocal, unary(UnaryOp::Sqrt, mean(x * x, {-1}) + normalize.epsilon)) *
        widened(inputs[1]);
    if (const Var bias = optional_input(2)) x = x + widened(bias);
    return {x};
  }

  std::vector<Var> operator()(const Attention& attention) const {
    Var scores = matmul(widened(inputs[0]), swap_axes(widened(inputs[1]), -1, -2));
    if (attention.scale != 1) scores = scores * attention.scale;
    if (const Var mask = optional_input(3)) scores = scores + widened(mask);
    Var weights = softmax(scores, -1);
    if (attention.zero_nan_rows) weights = select(unary(UnaryOp::IsNaN, weights), scalar_like(weights, 0), weights);
    return {matmul(weights, widened(inputs[2]))};
  }

  std::vector<Var> operator()(const Quantize& quantize) const {
    const Var scale = inputs[1];
    const Var steps = widened(is_scalar_one(scale) ? inputs[0] : inputs[0] / scale);
    const Var zero_point = optional_input(2);
    if (is_integer(output.dtype)) return {saturate_to(steps, output.dtype, zero_point)};
    const Var shifted = zero_point ? steps + cast(zero_point, steps.dtype()) : steps;
    return {cast(shifted, output.dtype, {quantize.saturate})};
  }

  std::vector<Var> operator()(const Dequantize& /*dequantize*/) const {
    const Var scale = widened(inputs[1]);
    const Var steps = minus_zero_point(inputs[0], optional_input(2), scale.dtype());
    return {is_scalar_one(scale) ? steps : steps * scale};
  }

  std::vector<Var> operator()(const Layer& layer) const {
    const Op product = std::visit([](const auto& work) { return Op(work); }, layer.product);
    Var result = inputs[0].builder->add(product, {inputs[0], inputs[1]}, output);
    for (const Var addend : inputs.subspan(2)) result = result + addend;
    if (layer.activation) result = unary(*layer.activation, result);
    return {result};
  }

  std::vector<Var> operator()(const PackedMatMul& /*matmul*/) const {
    const Var levels = inputs[1];
    const Var scales = inputs[2];
    const Size block = floor_div(levels.dim(0), scales.dim(0));
    const auto per_block = [](Var table) { return unsqueeze(widened(table), {1}); };
    Var weights = reshape(cast(levels, DType::F32), {scales.dim(0), block, levels.dim(1)});
    if (const Var offsets = optional_input(3)) weights = weights + per_block(offsets);
    weights = reshape(cast(weights * per_block(scales), output.dtype), levels.shape());
    return {matmul(inputs[0], weights)};
  }

  std::vector<Var> operator()(const AddNormalize& fused) const {
    const Var sum = inputs[0] + inputs[1];
    return {normalize(sum, inputs[2], optional_input(3), fused.normalize), sum};
  }

  std::vector<Var> operator()(const Rotary& rotary) const {
    const Var x = widened(inputs[0]);
    const Size half = floor_div(x.dim(-1), 2);
    const int64_t step = rotary.interleaved ? 2 : 1;
    const Var first = slice(x, -1, 0, half, step);
    const Var second = slice(x, -1, rotary.interleaved ? Size(1) : half, half, step);
    // A new axis tells the two members of each pair apart.
    const int64_t member_axis = rotary.interleaved ? -1 : -2;
    const Var turned = concat({unsqueeze(-second, {member_axis}), unsqueeze(first, {member_axis})}, member_axis);
    return {x * widened(inputs[1]) + reshape(turned, x.shape()) * widened(inputs[2])};
  }

  std::vector<Var> operator()(const SwiGlu& /*swiglu*/) const {
    const Var x = widened(inputs[0]);
    const Size& half = output.shape.back();
    const Var gate = slice(x, -1, 0, half);
    return {gate * unary(UnaryOp::Sigmoid, gate) * slice(x, -1, half, half)};
  }

  std::vector<Var> operator()(const Activate& activate) const {
    const Var x = widened(inputs[0]);
    switch (activate.function) {
      case Activate::Function::Silu: return {x * unary(UnaryOp::Sigmoid, x)};
      case Activate::Function::Mish: return {x * unary(UnaryOp::Tanh, unary(UnaryOp::Softplus, x))};
      case Activate::Function::HardSigmoid: return {clamp(x * (1.0 / 6) + 0.5, 0, 1)};
      case Activate::Function::HardSwish: return {x * clamp(x * (1.0 / 6) + 0.5, 0, 1)};
      case Activate::Function::LeakyRelu: return {select(binary(BinaryOp::Less, x, 0.0), x * activate.slope, x)};
      case Activate::Function::Clip: break;
    }
    return {clamp(x, activate.low, activate.high)};
  }

  template <class Primitive>
  std::vector<Var> operator()(const Primitive& primitive) const {
    fail(ErrorCode::Internal, "{} has no expansion in runtime/ir/composites.cpp", name_of(primitive));
  }
};

}  // namespace

std::vector<Var> expand_composite(const Op& op, std::span<const Var> inputs, const Type& output) {
  std::vector<Var> results = std::visit(Expansion{inputs, output}, op);
  results[0] = cast(results[0], output.dtype);
  return results;
}

Graph expand_composites(const Graph& graph, const PassContext& context,
                        const std::function<bool(const Kernel&)>& keep) {
  Graph result = graph;
  const auto expands = [&](const Node& node) {
    return has_trait(node.op, Trait::Composite) && !(keep && keep(kernel_of(result, node)));
  };
  // An expansion may contain another composite.
  while (std::ranges::any_of(result.nodes, expands)) {
    result = rewrite(result, context, [&](Builder&, const Node& node, std::span<const Var> inputs) -> Replacement {
      if (!expands(node)) return std::nullopt;
      return expand_composite(node.op, inputs, result.type(node.outputs[0]));
    });
  }
  return result;
}

}  // namespace jumar
