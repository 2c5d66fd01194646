#include <bit>

#include "runtime/ir/blocked_weights.hpp"
#include "runtime/onnx/ops/apply.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"
#include "runtime/onnx/ops/microsoft_quantized.hpp"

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

/// The type of the numbers that the `bits` attribute packs into bytes.
DType packed_type(Context& node) {
  const int64_t bits = node.integer("bits", 4);
  refuse_if(bits != 2 && bits != 4 && bits != 8, "a width other than 2, 4 or 8 bits");
  return bits == 2 ? DType::U2 : bits == 4 ? DType::U4 : DType::U8;
}

Var matmul_n_bits(Context& node) {
  refuse_if(static_cast<bool>(node.optional_input(4)), "g_idx");
  BlockedWeights weights{node.integer("K"), node.integer("N"), node.integer("block_size"), packed_type(node)};
  require(weights.depth > 0 && weights.columns > 0 && weights.block_size >= 16 &&
              std::has_single_bit<uint64_t>(weights.block_size),
          "K and N must be positive, and block_size a power of two from 16");
  constexpr int64_t kInt8Level = 4;
  weights.may_round_input = node.integer("accuracy_level", 0) == kInt8Level;
  Digest key = digest_bytes(std::as_bytes(std::span<const int64_t>(
      {weights.depth, weights.columns, weights.block_size, bits_of(weights.packed), weights.may_round_input})));
  auto table = [&](Var x, const Size& per_column, std::string_view what) {
    require(node.symbols().equal(x.type().elements(), per_column * weights.columns), "{} do not fit K and N", what);
    ConstantPtr constant = x.constant() ? x.constant() : Constant::of(node.contents(x).clone());
    key = combine(key, constant->key());
    return constant;
  };
  weights.numbers = table(with_dtype(node.input(1), DType::U8, "B"),
                          Size(weights.blocks()) * (weights.block_size / 8) * bits_of(weights.packed), "the weights");
  weights.scales = table(node.input(2), weights.blocks(), "the scales");
  if (const Var zeros = node.optional_input(3)) {
    weights.zero_points =
        table(zeros, zeros.dtype() == DType::U8 ? weights.zero_point_bytes() : weights.blocks(), "the zero points");
  }
  const Var a = node.input(0);
  const Var b = node.builder().constant(Constant::derived(key, DType::F32, {weights.depth, weights.columns}, weights));
  return plus(ops::cast(ops::matmul(ops::cast(a, DType::F32), b), a.dtype()), node.optional_input(5));
}

Var gather_block_quantized(Context& node) {
  Var parts[] = {node.input(0), node.input(2), node.optional_input(3)};  // data, scales and zero points
  const int rank = parts[0].rank();
  const int gathered = ops::normalize_axis(node.integer("gather_axis", 0), rank);
  const int blocked = ops::normalize_axis(node.integer("quantize_axis", 1), rank);
  const DType packed = packed_type(node);
  const bool in_bytes = parts[0].dtype() == DType::U8;
  require(!in_bytes || (gathered == 0 && blocked == rank - 1), "bytes are gathered by rows and quantised by columns");
  const Var indices = node.input(1);
  // Only the chosen rows are expanded, unless the blocks lie along the gathered axis.
  for (Var& part : parts) {
    if (part && gathered != blocked) part = ops::gather(part, indices, gathered);
  }
  const int64_t axis = blocked > gathered ? blocked + indices.rank() - 1 : blocked;
  auto unpacked = [&](Var bytes) {
    Shape shape = with_dtype(bytes, DType::U8, "the zero points").shape();
    shape.back() *= 8 / bits_of(packed);
    return ops::cast(packed == DType::U8 ? bytes : node.builder().add(Reshape{}, {bytes}, {packed, shape}), DType::U8);
  };
  if (in_bytes) {
    parts[0] = unpacked(parts[0]);
    parts[2] = parts[2] ? resized(unpacked(parts[2]), -1, parts[1].dim(-1))
                        : ops::full(node.builder(), DType::U8, parts[1].shape(), 1 << (bits_of(packed) - 1));
  }
  const Var y = apply(node, "DequantizeLinear", {parts[0], parts[1], parts[2]},
                      {{"axis", axis}, {"block_size", node.integer("block_size", 128)}});
  return gathered == blocked ? ops::gather(y, indices, gathered) : y;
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
  registry.add("com.microsoft.GatherBlockQuantized", 1, gather_block_quantized);
  registry.add("com.microsoft.MatMulIntegerToFloat", 1, matmul_integer_to_float);
  registry.add("com.microsoft.MatMulNBits", 1, matmul_n_bits,
               "Without `g_idx`. At `accuracy_level` 4 the host rounds each block of the input to 8 bits;"
               " other levels compute in float32.");
  registry.add("com.microsoft.QGemm", 1, qgemm);
  registry.add("com.microsoft.QLinearAdd", 1, qlinear_binary<BinaryOp::Add>);
  registry.add("com.microsoft.QLinearAveragePool", 1, qlinear_unary);
  registry.add("com.microsoft.QLinearConcat", 1, qlinear_concat);
  registry.add("com.microsoft.QLinearGlobalAveragePool", 1, qlinear_unary);
  registry.add("com.microsoft.QLinearLeakyRelu", 1, qlinear_unary);
  registry.add("com.microsoft.QLinearMul", 1, qlinear_binary<BinaryOp::Mul>);
  registry.add("com.microsoft.QLinearSigmoid", 1, qlinear_unary);
  registry.add("com.microsoft.QLinearSoftmax", 1, qlinear_softmax);
  registry.add("com.microsoft.QLinearWhere", 1, qlinear_where);
  registry.add("com.microsoft.QuantizeLinear", 1, as_standard);
}

}  // namespace jumar::frontend
