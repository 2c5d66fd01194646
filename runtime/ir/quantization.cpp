#include "runtime/ir/quantization.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/ir/composites.hpp"
#include "runtime/ir/operands.hpp"

namespace jumar::ops {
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

}  // namespace jumar::ops
