#include "runtime/ir/quantization.hpp"
#include "runtime/passes/simplify/rules.hpp"

// A QDQ model spells an 8-bit product as a float one between Dequantize nodes. Summing the bytes themselves is exact,
// and much faster.

namespace jumar::rules {
namespace {

using namespace pattern;

/// This many products of two bytes, each minus its zero point, still fit an I32.
constexpr int64_t kMaxDepth = INT32_MAX / (255 * 255);

bool is_single_float(Var x) { return x.dtype() == DType::F32 && x.type().elements() == 1; }

/// A MatMul or a Conv of dequantised bytes by constant weights. The first operand may be transposed or reshaped.
struct ProductPattern {
  Pattern bytes = any().where([](Var x) { return is_byte(x.dtype()); });
  Pattern scale = any().where(is_single_float);
  Pattern floats = op<Dequantize>({bytes, scale});
  Pattern moved = either({op<View>({floats}), op<Reshape>({floats})});
  Pattern input = either({floats, moved});
  Pattern weights = constant();
  Pattern matmul = op<MatMul>({input, weights}).where([](Var y) { return y.operand(1).rank() == 2; });
  Pattern conv = op<Conv>({input, weights}).where([](Var y) { return !y.made_by<Conv>()->transposed; });
  Pattern whole = either({matmul, conv});
};

Var zero_point_or_zero(Var zero_point, Var bytes) { return zero_point ? zero_point : ops::scalar_like(bytes, 0); }

Var build_integer_product(const ProductPattern& product, const Match& found) {
  const Var y = found[product.whole];
  const Var floats = found[product.floats];
  const int channel_axis = found[product.conv] ? 1 : y.rank() - 1;
  const std::optional<ChannelQuantized> w = quantized_by_channel(found[product.weights], found[product.conv] ? 0 : 1);
  if (!w || !is_byte(w->levels.dtype()) || w->scale.dtype() != DType::F32 || floats.dtype() != DType::F32) return {};
  if (w->levels.type().elements().value() > kMaxDepth * y.dim(channel_axis).value()) return {};

  Builder& builder = *y.builder;
  Var x = found[product.bytes];
  if (const Var moved = found[product.moved]) x = builder.add(moved.producer()->op, {x}, {x.dtype(), moved.shape()});
  const Var x_zero_point = ops::reshape(zero_point_or_zero(zero_point_of(floats), x), {});
  const Var scale = ops::reshape(found[product.scale], {}) * w->scale;
  const Var sums =
      builder.add(y.producer()->op, {x, w->levels, x_zero_point, zero_point_or_zero(w->zero_point, w->levels)},
                  {DType::I32, y.shape()});
  Shape along_channels(y.rank(), 1);
  along_channels[channel_axis] = scale.type().elements();
  return ops::cast(sums, DType::F32) * ops::reshape(scale, along_channels);
}

}  // namespace

Var find_integer_product(Var y) {
  static const ProductPattern product;
  if (y.dtype() != DType::F32) return {};
  return replace(product.whole, y, [&](const Match& found) { return build_integer_product(product, found); });
}

}  // namespace jumar::rules
