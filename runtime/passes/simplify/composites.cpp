#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/passes/simplify/rules.hpp"

// Finds GELU, normalisation and attention in the spellings that exporters give them.

namespace jumar::rules {
namespace {

bool same(Var a, Var b) { return a && b && a.id == b.id; }

/// Within the rounding of a constant that an exporter printed, or stored as `dtype`.
bool close(double value, double exact, DType dtype) {
  double tolerance = 1e-6;
  if (dtype == DType::F16) tolerance = 0x1p-11;
  if (dtype == DType::BF16) tolerance = 0x1p-8;
  if (dtype == DType::F64) tolerance = 1e-15;
  return std::abs(value - exact) <= tolerance * exact;
}

/// Steps back over a cast from a 16-bit float to F32.
Var before_widening(Var x) {
  const bool widens = x.made_by<Cast>() && x.dtype() == DType::F32 && is_float(x.operand(0).dtype()) &&
                      bits_of(x.operand(0).dtype()) == 16;
  return widens ? x.operand(0) : x;
}

/// Steps back over a cast from F32 to a 16-bit float. Means, and powers with an F32 exponent, end in one.
Var before_rounding(Var x) {
  const bool rounds =
      x.made_by<Cast>() && is_float(x.dtype()) && bits_of(x.dtype()) == 16 && x.operand(0).dtype() == DType::F32;
  return rounds ? x.operand(0) : x;
}

/// Whether `copy` is `x`, or `x` widened to F32.
bool same_or_widened(Var copy, Var x) { return same(copy, x) || same(before_widening(copy), x); }

/// Makes the next primitives work for the nodes that made `parts` too.
void take_over(std::initializer_list<Var> parts) {
  Builder& builder = *parts.begin()->builder;
  std::vector<int> origins = builder.origins();
  for (const Var part : parts) {
    if (const Node* node = part.producer()) origins.insert(origins.end(), node->origins.begin(), node->origins.end());
  }
  std::ranges::sort(origins);
  origins.erase(std::ranges::unique(origins).begin(), origins.end());
  builder.set_origins(std::move(origins));
}

bool is_square(Var square, Var x) {
  const auto factors = operands_of(before_rounding(square), BinaryOp::Mul);
  return !factors.empty() && same_or_widened(factors[0].left, x) && same_or_widened(factors[0].right, x);
}

bool is_cube(Var cube, Var x) {
  cube = before_rounding(cube);
  for (const auto& [base, exponent] : operands_of(cube, BinaryOp::Pow)) {
    if (same_or_widened(base, x) && scalar_of(exponent) == 3) return true;
  }
  return std::ranges::any_of(operands_of(cube, BinaryOp::Mul), [&](const Operands& outer) {
    return same_or_widened(outer.right, x) && is_square(outer.left, x);
  });
}

/// Which GELU is x / 2 times `gate`, if any.
std::optional<UnaryOp> gelu_with_gate(Var x, Var gate) {
  constexpr double kCubeFactor = 0.044715;
  for (const auto& [curve, one] : operands_of(gate, BinaryOp::Add)) {
    if (scalar_of(one) != 1) continue;
    if (const Var argument = operand_of(curve, UnaryOp::Erf)) {
      const Scaled scaled = unscale(argument);
      if (same(scaled.x, x) && close(scaled.factor, 1 / std::numbers::sqrt2, x.dtype())) return UnaryOp::Gelu;
    } else if (const Var argument = operand_of(curve, UnaryOp::Tanh)) {
      const Scaled scaled = unscale(argument);
      if (!close(scaled.factor, std::numbers::sqrt2 * std::numbers::inv_sqrtpi, x.dtype())) continue;
      for (const auto& [linear, cubic] : operands_of(scaled.x, BinaryOp::Add)) {
        const Scaled term = unscale(cubic);
        if (same(linear, x) && close(term.factor, kCubeFactor, x.dtype()) && is_cube(term.x, x))
          return UnaryOp::GeluTanh;
      }
    }
  }
  return {};
}

/// What `mean` averages over the last axis, or a null Var.
Var averaged(Var mean) {
  for (const auto& [total, count] : operands_of(before_rounding(mean), BinaryOp::Div)) {
    const auto* reduce = total.made_by<Reduce>();
    if (!reduce || reduce->op != ReduceOp::Sum || reduce->axes != std::vector{mean.rank() - 1}) continue;
    const Size& length = total.operand(0).dim(-1);
    if (!length.is_constant() || scalar_of(count) != length.value()) continue;
    return total.dtype() == mean.dtype() ? total.operand(0) : before_widening(total.operand(0));
  }
  return {};
}

/// `x` as a numerator over a denominator.
std::vector<Operands> as_quotient(Var x) {
  std::vector<Operands> quotients = operands_of(x, BinaryOp::Div);
  for (const auto& [numerator, inverse] : operands_of(x, BinaryOp::Mul)) {
    if (const Var denominator = operand_of(inverse, UnaryOp::Reciprocal)) quotients.push_back({numerator, denominator});
    for (const auto& [one, denominator] : operands_of(inverse, BinaryOp::Div)) {
      if (scalar_of(one) == 1) quotients.push_back({numerator, denominator});
    }
  }
  return quotients;
}

Var find_bare_normalize(Var x) {
  for (const auto& [deviation, root] : as_quotient(x)) {
    const Var padded = operand_of(root, UnaryOp::Sqrt);
    for (const auto& [variance, epsilon] : operands_of(padded, BinaryOp::Add)) {
      const Var square = averaged(variance);
      if (!scalar_of(epsilon) || !is_square(square, deviation)) continue;
      // The composite keeps its epsilon as F32.
      if (static_cast<float>(*scalar_of(epsilon)) != *scalar_of(epsilon)) continue;
      const auto difference = operands_of(deviation, BinaryOp::Sub);
      const bool centered = !difference.empty() && same(averaged(difference[0].right), difference[0].left);
      take_over({root, padded, variance, square});
      if (centered) take_over({deviation, difference[0].right});
      return ops::normalize(centered ? difference[0].left : deviation, {}, {},
                            {static_cast<float>(*scalar_of(epsilon)), centered});
    }
  }
  return {};
}

/// Steps back over a reshape that keeps the last two axes.
Var through_batch_reshape(Var x, const Sharing& sharing) {
  if (!x.made_by<Reshape>() || sharing.is_shared(x)) return x;
  const Var source = x.operand(0);
  return source.rank() >= 2 && source.dtype() == x.dtype() && source.dim(-1) == x.dim(-1) && source.dim(-2) == x.dim(-2)
             ? source
             : x;
}

/// The operand of a product, with its batch spelled as that of `like`; null if it would have to be repeated for that.
Var in_batch_of(Var like, Var operand, Var product) {
  if (like.rank() == product.rank() &&
      std::equal(like.shape().begin(), like.shape().end() - 2, product.shape().begin()))
    return operand;
  if (operand.rank() != product.rank() ||
      !std::equal(product.shape().begin(), product.shape().end() - 2, operand.shape().begin()))
    return {};
  Shape shape(like.shape().begin(), like.shape().end() - 2);
  shape.insert(shape.end(), operand.shape().end() - 2, operand.shape().end());
  return ops::reshape(operand, std::move(shape));
}

}  // namespace

Var find_gelu(Var x) {
  for (const auto& [pair, third] : operands_of(x, BinaryOp::Mul)) {
    for (const auto& [first, second] : operands_of(pair, BinaryOp::Mul)) {
      const std::array factors = {first, second, third};
      for (int half = 0; half < 3; ++half) {
        const Var input = factors[(half + 1) % 3];
        const Var gate = factors[(half + 2) % 3];
        const auto op = scalar_of(factors[half]) == 0.5 ? gelu_with_gate(input, gate) : std::nullopt;
        if (!op) continue;
        take_over({pair, gate, gate.operand(0), gate.operand(1)});
        return ops::unary(*op, input);
      }
    }
  }
  return {};
}

Var find_normalize(Var x, const Sharing& sharing) {
  if (const Var bare = find_bare_normalize(x)) return bare;
  for (const BinaryOp op : {BinaryOp::Mul, BinaryOp::Add}) {
    for (const auto& [normalized, row] : operands_of(x, op)) {
      const auto* normalize = normalized.made_by<Normalize>();
      if (!normalize || sharing.is_shared(normalized) || normalized.producer()->inputs.size() > 2) continue;
      if (normalized.shape() != x.shape() || row.dim(-1) != x.dim(-1) || row.type().elements() != x.dim(-1)) continue;
      const Var scale = normalized.operand(1);
      if (op == BinaryOp::Mul && ops::uniform_value(scale) != 1) continue;
      take_over({normalized});
      const Var flat = ops::reshape(row, {x.dim(-1)});
      return op == BinaryOp::Mul ? ops::normalize(normalized.operand(0), flat, {}, *normalize)
                                 : ops::normalize(normalized.operand(0), scale, flat, *normalize);
    }
  }
  return {};
}

Var find_attention(Var x, const Sharing& sharing) {
  if (!x.made_by<MatMul>() || !is_float(x.dtype()) || x.operand(1).constant()) return {};
  const Var weights = through_batch_reshape(x.operand(0), sharing);
  if (sharing.is_shared(weights)) return {};
  const bool zero_nan_rows = weights.made_by<Select>() && scalar_of(weights.operand(1)) == 0 &&
                             same(operand_of(weights.operand(0), UnaryOp::IsNaN), weights.operand(2));
  const Var probabilities = zero_nan_rows ? weights.operand(2) : weights;
  // Decoders in 16 bits take their softmax in F32, as the composite does.
  const Var unrounded = before_rounding(probabilities);
  const auto* softmax = unrounded.made_by<Softmax>();
  if (!softmax || softmax->axis != probabilities.rank() - 1) return {};

  const bool is_widened = unrounded.dtype() != x.dtype();
  const Var logits =
      through_batch_reshape(is_widened ? before_widening(unrounded.operand(0)) : unrounded.operand(0), sharing);
  if (logits.dtype() != x.dtype() || (is_widened && sharing.is_shared(unrounded))) return {};
  std::vector<Operands> readings = operands_of(logits, BinaryOp::Add);
  readings.push_back({logits, {}});
  for (const auto& [unmasked, mask] : readings) {
    const Scaled scores = unscale(through_batch_reshape(unmasked, sharing));
    const Var product = through_batch_reshape(scores.x, sharing);
    if (!product.made_by<MatMul>() || product.operand(1).constant() || unmasked.shape() != logits.shape()) continue;
    if (sharing.is_shared(logits) || sharing.is_shared(unmasked) || sharing.is_shared(product)) continue;
    const Scaled queries = unscale(product.operand(0));
    const Scaled keys = unscale(product.operand(1));
    const double scale = scores.factor * queries.factor * keys.factor;
    // The composite keeps its scale as F32.
    if (!std::isnormal(static_cast<float>(scale)) || (x.dtype() == DType::F64 && static_cast<float>(scale) != scale))
      continue;
    const Var q = in_batch_of(logits, queries.x, product);
    const Var k = in_batch_of(logits, ops::swap_axes(keys.x, -1, -2), product);
    const Var v = in_batch_of(logits, x.operand(1), x);
    if (!q || !k || !v ||
        x.operand(0).type().elements() !=
            x.operand(0).dim(-1) * jumar::product(std::span(x.shape()).first(x.rank() - 1)))
      continue;
    take_over({weights, probabilities, unrounded, logits, unmasked, product});
    return ops::attention(q, k, v, mask, static_cast<float>(scale), zero_nan_rows);
  }
  return {};
}

}  // namespace jumar::rules
