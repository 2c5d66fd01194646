#include "runtime/ir/composites.hpp"

#include <algorithm>
#include <cmath>

#include "messages/plan/op_traits.hpp"
#include "messages/plan/tiled_weights.hpp"
#include "messages/values/fail.hpp"
#include "runtime/ir/operands.hpp"

namespace jumar {
namespace {

using namespace ops;

Var clamp(Var x, double low, double high) { return binary(BinaryOp::Min, binary(BinaryOp::Max, x, low), high); }

bool is_scalar_one(Var x) { return x.type().elements() == 1 && uniform_value(x) == 1.0; }

/// F32 weights from `levels` [..., K, N], and from `scales` and `offsets` [..., B, N]. The offsets may be null.
Var unpacked(Var levels, Var scales, Var offsets) {
  Shape in_blocks = scales.shape();
  in_blocks.insert(in_blocks.end() - 1, floor_div(levels.dim(-2), scales.dim(-2)));
  const auto per_block = [](Var table) { return unsqueeze(widened(table), {-2}); };
  Var weights = reshape(cast(levels, DType::F32), in_blocks);
  if (offsets) weights = weights + per_block(offsets);
  return reshape(weights * per_block(scales), levels.shape());
}

/// Tiled weights (messages/plan/tiled_weights.hpp) in their `plain` shape.
Var untiled(Var tiles, const Shape& plain) {
  const Size taps = product(std::span(plain).subspan(2));
  const Size& first_tiles = tiles.dim(-3);
  const Size& second_tiles = tiles.dim(0);
  const Var by_tap = reshape(tiles, {second_tiles, taps, first_tiles, kWeightTileEdge, kWeightTileEdge});
  const Var padded = reshape(transpose(by_tap, {2, 3, 0, 4, 1}),
                             {first_tiles * kWeightTileEdge, second_tiles * kWeightTileEdge, taps});
  return reshape(slice(slice(padded, 0, 0, plain[0]), 1, 0, plain[1]), plain);
}

/// `x` resized along `axis` by linear interpolation. Both sizes are constants.
Var interpolated(Var x, int axis, int64_t size, const Bilinear& mode) {
  const int64_t from = x.dim(axis).value();
  std::vector<int64_t> before;
  std::vector<int64_t> after;
  std::vector<double> fractions;
  for (int64_t index = 0; index < size; ++index) {
    const double position = source_position(mode, index, from, size);
    before.push_back(static_cast<int64_t>(position));
    after.push_back(std::min(before.back() + 1, from - 1));
    fractions.push_back(position - std::floor(position));
  }
  Builder& builder = *x.builder;
  Dims along_axis(x.rank(), 1);
  along_axis[axis] = size;
  const Var fraction = cast(builder.constant(Tensor::of(along_axis, fractions)), x.dtype());
  return gather(x, builder.constant(Tensor::of({size}, before)), axis) * (1.0 - fraction) +
         gather(x, builder.constant(Tensor::of({size}, after)), axis) * fraction;
}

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
    Var weights = inputs[1];
    if (are_tiled(layer, weights.type())) {
      weights = untiled(weights, untiled_shape(layer, inputs[0].type(), weights.type(), output));
    }
    Var result = inputs[0].builder->add(product, {inputs[0], weights}, output);
    for (const Var addend : inputs.subspan(2)) result = result + addend;
    if (layer.activation) result = unary(*layer.activation, result);
    return {result};
  }

  std::vector<Var> operator()(const PackedMatMul& /*matmul*/) const {
    return {matmul(inputs[0], cast(unpacked(inputs[1], inputs[2], optional_input(3)), output.dtype))};
  }

  std::vector<Var> operator()(const ExpertMatMul& /*matmul*/) const {
    Var weights = inputs[2];
    if (!is_float(weights.dtype())) weights = cast(unpacked(weights, inputs[3], inputs[4]), output.dtype);
    return host_call(*weights.builder, "ExpertMatMul", {},
                     {widened(inputs[0]), inputs[1], swap_axes(widened(weights), 1, 2)}, {{DType::F32, output.shape}});
  }

  std::vector<Var> operator()(const GroupNormalize& settings) const {
    const Var x = widened(inputs[0]);
    const Size pixels = product(std::span(x.shape()).subspan(2));
    const Var groups = reshape(x, {x.dim(0), settings.groups, floor_div(x.dim(1), settings.groups) * pixels});
    const Var y = reshape(normalize(groups, {}, {}, {settings.epsilon}), {x.dim(0), x.dim(1), pixels});
    const auto per_channel = [](Var parameter) { return unsqueeze(widened(parameter), {1}); };
    return {reshape(y * per_channel(inputs[1]) + per_channel(inputs[2]), x.shape())};
  }

  std::vector<Var> operator()(const Bilinear& mode) const {
    const Var wider = interpolated(widened(inputs[0]), 3, output.shape[3].value(), mode);
    return {interpolated(wider, 2, output.shape[2].value(), mode)};
  }

  /// The host finds its own indices, and has its own layout within a page.
  std::vector<Var> operator()(const PagedAttention& paged) const {
    constexpr size_t kFirstIndices = 3;
    constexpr size_t kFirstFloat = 7;
    std::vector<Var> operands(inputs.begin(), inputs.begin() + kFirstIndices);
    std::span<const Var> rest = inputs.subspan(kFirstFloat);
    if (paged.packed) {
      const Size& heads = output.shape[1];
      const int64_t key_heads = paged.attention.key_heads;
      const Var all = widened(rest[0]);
      for (Var part : {slice(all, 1, 0, heads), slice(all, 1, heads, key_heads)}) {
        if (paged.rotary)
          part = part.builder->add(*paged.rotary, {part, widened(rest[1]), widened(rest[2])}, part.type());
        operands.push_back(part);
      }
      operands.push_back(slice(all, 1, heads + key_heads, key_heads));
      rest = rest.subspan(paged.rotary ? 3 : 1);
    }
    for (const Var operand : rest) operands.push_back(widened(operand));
    const Type result{is_float(output.dtype) ? DType::F32 : output.dtype, output.shape};
    return inputs[0].builder->add(paged.attention, operands, {result});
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

double source_position(const Bilinear& mode, int64_t index, int64_t from, int64_t to) {
  const auto last = static_cast<double>(from - 1);
  if (mode.align_corners) return to > 1 ? static_cast<double>(index) * last / static_cast<double>(to - 1) : 0;
  const double centre = (static_cast<double>(index) + 0.5) * static_cast<double>(from) / static_cast<double>(to);
  return std::clamp(centre - 0.5, 0.0, last);
}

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
