#include "runtime/onnx/ops/convolutions.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Quantisation, and products of quantised tensors.

namespace jumar::frontend {
namespace {

using namespace ops;

bool is_single(Var x) { return x.builder->symbols().equal(x.type().elements(), 1); }

/// An input with its scale and zero point, all shaped to broadcast. Blocks get an axis of their own, so that constant
/// weights fold without a scale for each element.
class Granularity {
 public:
  explicit Granularity(Context& node)
      : x(node.input(0)), scale(node.input(1)), zero_point(node.optional_input(2)), shape_(x.shape()) {
    const int64_t given_axis = node.integer("axis", 1);
    const int64_t block = node.integer("block_size", 0);
    require(block >= 0, "'block_size' is negative");
    if (block > 0) {
      split_blocks(normalize_axis(given_axis, x.rank()), block);
    } else if (is_single(scale)) {
      scale = reshape(scale, {});
    } else {
      scale = along(reshape(scale, {x.dim(given_axis)}), normalize_axis(given_axis, x.rank()), x.rank());
    }
    if (zero_point) zero_point = reshape(zero_point, is_single(zero_point) ? Shape() : scale.shape());
  }

  /// Gives a result the input's own shape again.
  Var restore(Var y) const {
    if (blocked_axis_ < 0) return y;
    Shape padded = shape_;
    padded[blocked_axis_] = y.dim(blocked_axis_) * y.dim(blocked_axis_ + 1);
    return slice(reshape(y, padded), blocked_axis_, 0, shape_[blocked_axis_]);
  }

  Var x;
  Var scale;
  Var zero_point;

 private:
  void split_blocks(int axis, int64_t block) {
    blocked_axis_ = axis;
    const Size blocks = ceil_div(x.dim(axis), block);
    const Size length = blocks == 1 ? x.dim(axis) : block;
    Shape after(x.rank());
    after[axis] = blocks * length - x.dim(axis);
    Shape shape = joined(joined(sizes_between(x, 0, axis), {blocks, length}), sizes_between(x, axis + 1, x.rank()));
    x = reshape(pad(x, Shape(x.rank()), after, scalar_like(x, 0)), shape);
    shape[axis + 1] = 1;
    scale = conform(unsqueeze(scale, {axis + 1}), shape);
  }

  Shape shape_;
  int blocked_axis_ = -1;
};

Var quantize_linear(Context& node) {
  const Granularity parts(node);
  const DType dtype = node.dtype("output_dtype", parts.zero_point ? parts.zero_point.dtype() : DType::U8);
  require(!parts.zero_point || parts.zero_point.dtype() == dtype, "'output_dtype' is not the zero point's type");
  const DType scale_type = parts.scale.dtype();
  const DType precision =
      node.dtype("precision", is_float(scale_type) && bits_of(scale_type) >= 16 ? scale_type : DType::F32);
  return parts.restore(quantize(cast(parts.x, precision), cast(parts.scale, precision), parts.zero_point, dtype,
                                {node.flag("saturate", true)}));
}

Var dequantize_linear(Context& node) {
  const Granularity parts(node);
  const DType dtype = node.dtype("output_dtype", parts.scale.dtype());
  return parts.restore(dequantize(parts.x, parts.scale, parts.zero_point, dtype));
}

std::vector<Var> dynamic_quantize_linear(Context& node) {
  const Var x = node.input(0);
  const Dims all = axis_range(0, x.rank());
  const Var low = binary(BinaryOp::Min, reduce(ReduceOp::Min, x, all, false), 0.0);
  const Var high = binary(BinaryOp::Max, reduce(ReduceOp::Max, x, all, false), 0.0);
  const Var scale = select(equal(low, high), scalar_like(x, 1), (high - low) / 255.0);
  const Var zero_point = quantize(-low, scale, {}, DType::U8);
  return {quantize(x, scale, zero_point, DType::U8), scale, zero_point};
}

Var or_zero(Var zero_point, Var like) { return zero_point ? zero_point : scalar_like(like, 0); }

/// A scale or zero point of the first matrix: a list has one value for each row.
Var per_row(Var parameter) {
  if (is_single(parameter)) return reshape(parameter, {});
  return parameter.rank() == 1 ? unsqueeze(parameter, {1}) : parameter;
}

Var per_column(Var parameter) { return is_single(parameter) ? reshape(parameter, {}) : parameter; }

Var centred_product(Var a, Var b, Var a_zero_point, Var b_zero_point) {
  a_zero_point = per_row(or_zero(a_zero_point, a));
  b_zero_point = per_column(or_zero(b_zero_point, b));
  const bool integers = is_integer(a.dtype()) && is_integer(b.dtype());
  if (integers && a_zero_point.rank() == 0 && b_zero_point.rank() <= 1) return matmul(a, b, a_zero_point, b_zero_point);
  const DType dtype = integers ? DType::I32 : DType::F32;
  return matmul(minus_zero_point(a, a_zero_point, dtype), minus_zero_point(b, b_zero_point, dtype));
}

Var matmul_integer(Context& node) {
  return centred_product(node.input(0), node.input(1), node.optional_input(2), node.optional_input(3));
}

Var conv_integer(Context& node) {
  const Var x = node.input(0);
  const Var w = node.input(1);
  return convolve(node, x, w, or_zero(node.optional_input(2), x), or_zero(node.optional_input(3), w));
}

/// Takes `sums`, in units of the two scales, to the output's scale and zero point: inputs 6 and 7.
Var requantize(Context& node, Var sums, Var first_scale, Var second_scale) {
  const Var zero_point = per_row(node.input(7));
  const Var factor = widened(first_scale) * widened(second_scale) / widened(per_row(node.input(6)));
  const Var steps = cast(sums, factor.dtype()) * factor;
  return quantize(steps, scalar_like(steps, 1), zero_point, zero_point.dtype());
}

Var qlinear_matmul(Context& node) {
  const Var sums = centred_product(node.input(0), node.input(3), node.input(2), node.input(5));
  return requantize(node, sums, per_row(node.input(1)), per_column(node.input(4)));
}

Var qlinear_conv(Context& node) {
  Var sums = convolve(node, node.input(0), node.input(3), node.input(2), node.input(5));
  const auto per_channel = [&](Var values) { return conform(along(values, 1, sums.rank()), sums.shape()); };
  if (const Var bias = node.optional_input(8)) sums = sums + per_channel(bias);
  return requantize(node, sums, reshape(node.input(1), {}), per_channel(node.input(4)));
}

}  // namespace

void add_quantization(Registry& registry) {
  registry.add("ConvInteger", 10, conv_integer);
  registry.add("DequantizeLinear", 10, dequantize_linear,
               "A Conv, MatMul or Gemm of two dequantised 8-bit tensors, the second constant, sums in integers.");
  registry.add("DynamicQuantizeLinear", 11, dynamic_quantize_linear, "An input of zeros gets a scale of 1.");
  registry.add("MatMulInteger", 10, matmul_integer);
  registry.add("QLinearConv", 10, qlinear_conv);
  registry.add("QLinearMatMul", 10, qlinear_matmul);
  registry.add("QuantizeLinear", 10, quantize_linear);
}

}  // namespace jumar::frontend
