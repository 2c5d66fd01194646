#include <algorithm>
#include <cmath>

#include "runtime/ir/composites.hpp"
#include "runtime/passes/offload/rules.hpp"

// An NPU's quantising operator multiplies by the scale's reciprocal, and adds the zero point before it rounds. So it
// may round a value near a tie the other way than ONNX does, and later layers amplify that step. The value is therefore
// divided and rounded first. The operator gets it unrounded only if the user has asked for a 16-bit precision, the
// value comes from rescaling integers, and the zero point is even. A Quantize that cannot be prepared so is expanded
// here, so that the device never gets one as the model had it.

namespace jumar::offloading {
namespace {

using namespace pattern;

bool all_floats(Var constant, bool (*test)(float)) {
  const Tensor tensor = constant.constant()->tensor();
  return std::ranges::all_of(tensor.values<const float>(), test);
}

/// Adding an even number first does not change which way an exact tie rounds.
bool may_round_loosely(Var quantized, const OffloadTarget& target) {
  if (!target.precision) return false;
  const Var zero_point = zero_point_of(quantized);
  if (!zero_point) return true;
  const std::optional<double> value = ops::uniform_value(zero_point);
  return value && std::fmod(*value, 2) == 0;
}

/// `y`, a Quantize, applied to `x` with `scale`. The operator wants as many zero points as scales.
Var loose_quantize(Var y, Var x, Var scale, const std::vector<Var>& replaced, const OffloadTarget& target) {
  std::vector<Var> inputs = {x, scale};
  if (const Var zero_point = zero_point_of(y)) {
    const Shape shape = ops::broadcast_shapes(y.builder->symbols(), scale.shape(), zero_point.shape());
    inputs = {x, ops::broadcast_to(scale, shape), ops::broadcast_to(zero_point, shape)};
  }
  return add_if_taken(target, Quantize{}, inputs, y.type(), replaced);
}

/// `y`, a Quantize, applied to `steps`, which are in units of its scale.
Var round_then_quantize(Var y, Var steps, const std::vector<Var>& replaced, const OffloadTarget& target) {
  const Var one = ops::reshape(ops::scalar_like(steps, 1), Shape(y.rank(), 1));
  return loose_quantize(y, ops::unary(UnaryOp::Round, steps), one, replaced, target);
}

/// Quantize(Cast(sums) * unit + bias), where `sums` are a product's and may have had a constant added.
struct RequantizePattern {
  Pattern sums = any().where([](Var x) { return x.dtype() == DType::I32; });
  Pattern unit = constant();
  Pattern bias = constant();
  Pattern floats = op<Cast>({sums});
  Pattern scaled = floats * unit;
  Pattern biased = either({scaled + bias, scaled});
  Pattern scale = constant();
  Pattern whole = op<Quantize>({biased, scale});
};

/// `sums + offset`, as one addition if `sums` already ends in that of a constant.
Var plus_constant(Var sums, Var offset, const Sharing& sharing) {
  static const Pattern x = any();
  static const Pattern earlier = constant();
  static const Pattern sum = x + earlier;
  const std::optional<Match> found = sharing.is_shared(sums) ? std::nullopt : match(sum, sums);
  return found ? (*found)[x] + ((*found)[earlier] + offset) : sums + offset;
}

/// Moves the bias into the integer sums, and the unit into the quantiser's scale.
Var requantize(Var y, const Sharing& sharing, const OffloadTarget& target) {
  static const RequantizePattern parts;
  return replace(parts.whole, y, [&](const Match& found) {
    const Var unit = found[parts.unit];
    if (unit.dtype() != DType::F32 || found[parts.sums].shape() != y.shape()) return Var();
    if (sharing.is_shared(found[parts.scaled]) || sharing.is_shared(found[parts.biased])) return Var();
    const Var step = found[parts.scale] / unit;
    const auto has_reciprocal = [](float value) { return std::isnormal(value) && std::isnormal(1 / value); };
    if (!step.constant() || !all_floats(step, has_reciprocal)) return Var();

    Var sums = found[parts.sums];
    if (const Var bias = found[parts.bias]) {
      const Var offset = in_whole_units(bias, unit);
      if (!offset) return Var();
      sums = plus_constant(sums, offset, sharing);
    }
    const Var floats = ops::cast(sums, DType::F32);
    // The QLinear operators have a scale of 1 here. They state each step of their arithmetic, so it is kept to the bit.
    if (may_round_loosely(y, target) && ops::uniform_value(found[parts.scale]) != 1.0) {
      return loose_quantize(y, floats, step, found.computed(), target);
    }
    return round_then_quantize(y, floats * (unit / found[parts.scale]), found.computed(), target);
  });
}

/// QLinearConv adds its bias to the sums, after the correction for the zero point.
Var merge_integer_offsets(Var y, const Sharing& sharing) {
  static const Pattern sums = op<MatMul>({any()}) + constant();
  static const Pattern offset = constant();
  static const Pattern whole = sums + offset;
  if (y.dtype() != DType::I32) return {};
  return replace(whole, y, [&](const Match& found) { return plus_constant(found[sums], found[offset], sharing); });
}

Var prepare_quantize(Var y, const Sharing& sharing, const OffloadTarget& target) {
  static const Pattern sum_of_bytes = op<Dequantize>({any()}) + op<Dequantize>({any()});
  const Var x = y.operand(0);
  const Var scale = y.operand(1);
  if (target.fuse) {
    if (const Var bytes = requantize(y, sharing, target)) return bytes;
    if (match(sum_of_bytes, x) && may_round_loosely(y, target)) return loose_quantize(y, x, scale, {}, target);
  }
  return round_then_quantize(y, ops::uniform_value(scale) == 1.0 ? x : x / scale, {}, target);
}

}  // namespace

Var form_quantize(Var y, const Sharing& sharing, const OffloadTarget& target) {
  if (!y.made_by<Quantize>()) return merge_integer_offsets(y, sharing);
  if (is_byte(y.dtype()) && is_float(y.operand(0).dtype())) {
    if (const Var prepared = prepare_quantize(y, sharing, target)) return prepared;
  }
  std::vector<Var> inputs;
  for (size_t i = 0; i < y.producer()->inputs.size(); ++i) inputs.push_back(y.operand(i));
  return expand_composite(y.producer()->op, inputs, y.type())[0];
}

}  // namespace jumar::offloading
