#include "runtime/onnx/ops/microsoft_quantized.hpp"
#include "runtime/onnx/ops/apply.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Operators that ONNX Runtime's quantisation tools write.

namespace jumar::frontend {
namespace {

/// The input `first`, by the scale and the zero point that follow it.
Var dequantized(Context& node, size_t first) {
  return apply(node, "DequantizeLinear", {node.input(first), node.input(first + 1), node.optional_input(first + 2)});
}

/// By the scale in input `first` and the zero point after it. Without that, the type is `dtype`.
Var quantized(Context& node, Var y, size_t first, DType dtype) {
  const Var zero_point = node.optional_input(first + 1);
  return apply(node, "QuantizeLinear",
               {y, node.input(first), zero_point ? zero_point : ops::scalar(node.builder(), dtype, 0)});
}

/// These differ from the standard operators only in taking more types sooner.
Var as_standard(Context& node) {
  return apply(node, node.op().op_type, {node.input(0), node.input(1), node.optional_input(2)},
               node.attributes({"axis"}));
}

template <BinaryOp kOp>
Var qlinear_binary(Context& node) {
  return quantized(node, ops::binary(kOp, dequantized(node, 0), dequantized(node, 3)), 6, node.input(0).dtype());
}

/// The standard operator whose name follows "QLinear", between a dequantisation and a quantisation.
Var qlinear_unary(Context& node) {
  const bool channels_last = node.flag("channels_last");
  const Var x = dequantized(node, 0);
  const Var y = apply(
      node, node.op().op_type.substr(std::string_view("QLinear").size()),
      {channels_last ? ops::move_axis(x, -1, 1) : x},
      node.attributes({"alpha", "auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"}));
  return quantized(node, channels_last ? ops::move_axis(y, 1, -1) : y, 3, node.input(0).dtype());
}

Var qlinear_softmax(Context& node) {
  const Var x = dequantized(node, 0);
  const int64_t axis = node.integer("axis", -1);
  const Var y = node.integer("opset") >= 13
                    ? ops::softmax(x, axis)
                    : ops::reshape(ops::softmax(apply(node, "Flatten", {x}, {{"axis", axis}}), 1), x.shape());
  return quantized(node, y, 3, node.input(0).dtype());
}

Var qlinear_concat(Context& node) {
  std::vector<Var> parts = {dequantized(node, 2)};
  for (size_t first = 5; first < node.input_count(); first += 3) parts.push_back(dequantized(node, first));
  return quantized(node, ops::concat(parts, node.integer("axis")), 0, node.input(2).dtype());
}

Var qlinear_where(Context& node) {
  return quantized(node, ops::select(node.input(0), dequantized(node, 1), dequantized(node, 4)), 7,
                   node.input(1).dtype());
}

Var qgemm(Context& node) {
  auto operand = [&](size_t index, std::string_view flag) {
    const Var x = with_rank(node.input(index), 2, "a matrix");
    return node.flag(flag) ? ops::swap_axes(x, 0, 1) : x;
  };
  const Var sums = apply(node, "MatMulInteger",
                         {operand(0, "transA"), operand(3, "transB"), node.optional_input(2), node.optional_input(5)});
  const Var scale = node.input(1) * node.input(4) * node.real("alpha", 1);
  const Var y = ops::cast(plus(sums, node.optional_input(6)), scale.dtype()) * scale;
  return node.optional_input(7) ? quantized(node, y, 7, node.input(0).dtype()) : y;
}

/// The attributes of a sliding window, for the standard operator.
Attributes window_attributes(Context& node) {
  return node.attributes({"auto_pad", "ceil_mode", "dilations", "group", "kernel_shape", "pads", "strides"});
}

/// The standard operator, but that its images may have their channels last. The weights never do.
Var qlinear_conv(Context& node) {
  constexpr size_t kInputs = 9;
  const bool channels_last = node.flag("channels_last");
  std::vector<Var> inputs = {channels_last ? ops::move_axis(node.input(0), -1, 1) : node.input(0)};
  for (size_t index = 1; index < kInputs; ++index) inputs.push_back(node.optional_input(index));
  const Var y = apply(node, "QLinearConv", inputs, window_attributes(node));
  return channels_last ? ops::move_axis(y, 1, -1) : y;
}

Var nhwc_max_pool(Context& node) {
  return ops::move_axis(apply(node, "MaxPool", {ops::move_axis(node.input(0), -1, 1)}, window_attributes(node)), 1, -1);
}

Var matmul_integer_16(Context& node) {
  const bool is_unsigned = !is_signed(node.input(0).dtype()) && !is_signed(node.input(1).dtype());
  const DType dtype = is_unsigned ? DType::U32 : DType::I32;
  return ops::matmul(ops::cast(node.input(0), dtype), ops::cast(node.input(1), dtype));
}

Var matmul_integer_to_float(Context& node) {
  // In 16 bits, the integer sums would overflow and the product of the scales would underflow.
  const Var scale = widened(node.input(2)) * widened(node.input(3));
  Var y =
      scaled_integer_matmul(node, node.input(0), node.input(1), node.optional_input(4), node.optional_input(5), scale);
  if (const Var bias = node.optional_input(6)) y = y + widened(bias);
  return ops::cast(y, node.input(2).dtype());
}

Var dynamic_quantize_matmul(Context& node) {
  return plus(dynamic_quantized_matmul(node, node.input(0), node.input(1), node.input(2), node.optional_input(3)),
              node.optional_input(4));
}

}  // namespace

Var scaled_integer_matmul(Context& node, Var a, Var b, Var a_zero_point, Var b_zero_point, Var scale) {
  return ops::cast(apply(node, "MatMulInteger", {a, b, a_zero_point, b_zero_point}), scale.dtype()) * scale;
}

Var dynamic_quantized_matmul(Context& node, Var a, Var b, Var b_scale, Var b_zero_point) {
  const std::vector<Var> parts = apply_all(node, "DynamicQuantizeLinear", {a}, 3);
  return scaled_integer_matmul(node, parts[0], b, parts[2], b_zero_point, parts[1] * b_scale);
}

void add_microsoft_quantized(Registry& registry) {
  registry.add("com.microsoft.DequantizeLinear", 1, as_standard);
  registry.add("com.microsoft.DynamicQuantizeMatMul", 1, dynamic_quantize_matmul);
  registry.add("com.microsoft.MatMulInteger16", 1, matmul_integer_16);
  registry.add("com.microsoft.MatMulIntegerToFloat", 1, matmul_integer_to_float);
  registry.add("com.microsoft.NhwcMaxPool", 1, nhwc_max_pool);
  registry.add("com.microsoft.QGemm", 1, qgemm);
  registry.add("com.microsoft.QLinearAdd", 1, qlinear_binary<BinaryOp::Add>);
  registry.add("com.microsoft.QLinearAveragePool", 1, qlinear_unary);
  registry.add("com.microsoft.QLinearConcat", 1, qlinear_concat);
  registry.add("com.microsoft.QLinearConv", 1, qlinear_conv);
  registry.add("com.microsoft.QLinearGlobalAveragePool", 1, qlinear_unary);
  registry.add("com.microsoft.QLinearLeakyRelu", 1, qlinear_unary);
  registry.add("com.microsoft.QLinearMul", 1, qlinear_binary<BinaryOp::Mul>);
  registry.add("com.microsoft.QLinearSigmoid", 1, qlinear_unary);
  registry.add("com.microsoft.QLinearSoftmax", 1, qlinear_softmax);
  registry.add("com.microsoft.QLinearWhere", 1, qlinear_where);
  registry.add("com.microsoft.QuantizeLinear", 1, as_standard);
}

}  // namespace jumar::frontend
