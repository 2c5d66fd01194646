#include "runtime/ir/quantization.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/ir/composites.hpp"
#include "runtime/ir/operands.hpp"

namespace jumar {

Var zero_point_of(Var y) { return y.producer()->inputs.size() > 2 ? y.operand(2) : Var(); }

std::optional<ChannelQuantized> quantized_by_channel(Var weights, int channel_axis) {
  if (!weights.constant()) return std::nullopt;
  const Dims shape = evaluate(weights.shape());
  // Gemm's weights are often transposed after they are dequantised.
  const bool transposed = weights.constant()->transpose() && weights.constant()->shape() == shape;
  const Constant& source = transposed ? *weights.constant()->transpose() : *weights.constant();
  const auto* recipe = source.recipe_as<DequantizedWeights>();
  if (!recipe) return std::nullopt;

  const Dims source_shape = transposed ? Dims{shape[1], shape[0]} : shape;
  const int source_axis = transposed ? 1 - channel_axis : channel_axis;
  const int64_t scales = element_count(recipe->scale_shape);
  const bool by_channel = source.shape() == source_shape && recipe->scale_shape[source_axis] == scales;
  if (scales != 1 && !by_channel) return std::nullopt;

  Builder& builder = *weights.builder;
  const auto as_list = [&](const ConstantPtr& table) {
    const int64_t count = element_count(table->shape());
    return ops::reshape(builder.constant(table), count == 1 ? Shape() : Shape{count});
  };
  const Var levels = ops::reshape(builder.constant(recipe->levels), shape_of(source_shape));
  return ChannelQuantized{transposed ? ops::swap_axes(levels, 0, 1) : levels, as_list(recipe->scale),
                          recipe->zero_point ? as_list(recipe->zero_point) : Var()};
}

Var in_whole_units(Var bias, Var unit) {
  constexpr float kLargestCount = 0x1p30F;
  constexpr float kRelativeRounding = 0x1p-22F;  // of the product and the quotient that lead here
  const Var ratio = bias / unit;
  if (!ratio.constant()) return {};
  const Tensor counts = ratio.constant()->tensor();
  const bool whole = std::ranges::all_of(counts.values<const float>(), [](float count) {
    return std::abs(count) < kLargestCount &&
           std::abs(count - std::round(count)) <= std::abs(count) * kRelativeRounding;
  });
  return whole ? ops::cast(ops::unary(UnaryOp::Round, ratio), DType::I32) : Var();
}

namespace ops {
namespace {

/// The operands of a Quantize or Dequantize, broadcast to one rank.
std::vector<Var> quantization_operands(Var x, Var scale, Var zero_point) {
  std::vector<Var> operands = {x, conform(scale, x.shape())};
  if (zero_point) operands.push_back(conform(zero_point, x.shape()));
  return operands;
}

bool all_constant(const std::vector<Var>& operands) {
  return std::ranges::all_of(operands, [](Var operand) { return operand.constant() != nullptr; });
}

}  // namespace

Var saturate_to(Var x, DType dtype, Var offset) {
  x = unary(UnaryOp::Round, x);
  if (offset) x = x + cast(offset, x.dtype());
  const double end = std::ldexp(1, bits_of(dtype) - (is_signed(dtype) ? 1 : 0));
  const double lowest = is_signed(dtype) ? -end : 0;
  return cast(binary(BinaryOp::Min, binary(BinaryOp::Max, x, lowest), end - 1), dtype);
}

Var minus_zero_point(Var x, Var zero_point, DType dtype) {
  if (zero_point) expect_same_type(x, zero_point);
  if (!zero_point || uniform_value(zero_point) == 0.0) return cast(x, dtype);
  return cast(x, dtype) - cast(zero_point, dtype);
}

Var quantize(Var x, Var scale, Var zero_point, DType dtype, Quantize mode) {
  expect_same_type(x, scale);
  expect_number(x);
  if (zero_point) expect_number(zero_point);
  expect_number_type(dtype);
  const std::vector<Var> operands = quantization_operands(x, scale, zero_point);
  const Type output{dtype, x.shape()};
  if (all_constant(operands)) return expand_composite(mode, operands, output)[0];
  return x.builder->add(mode, operands, {output})[0];
}

Var dequantize(Var x, Var scale, Var zero_point, DType dtype) {
  expect_number(x);
  expect_number(scale);
  if (zero_point) expect_same_type(x, zero_point);
  expect_number_type(dtype);
  const std::vector<Var> operands = quantization_operands(x, scale, zero_point);
  const Type output{dtype, x.shape()};
  if (!all_constant(operands)) return x.builder->add(Dequantize{}, operands, {output})[0];

  const Var floats = expand_composite(Dequantize{}, operands, output)[0];
  const bool may_be_weights = floats.constant() && is_integer(x.dtype()) && x.rank() >= 2;
  if (!may_be_weights) return floats;
  const DequantizedWeights recipe{floats.constant(), x.constant(), scale.constant(), evaluate(operands[1].shape()),
                                  zero_point ? zero_point.constant() : nullptr};
  return x.builder->with_recipe(floats, recipe);
}

}  // namespace ops
}  // namespace jumar
