#include <algorithm>
#include <array>
#include <bit>

#include "messages/values/numeric.hpp"
#include "runtime/ir/blocked_weights.hpp"
#include "runtime/onnx/ops/apply.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"
#include "runtime/onnx/ops/packed_tables.hpp"

// Operators whose weights are quantised to a few bits, in blocks that each have a scale.

namespace jumar::frontend {
namespace {

constexpr int64_t kSmallestBlock = 16;

void check_block_sizes(int64_t depth, int64_t columns, int64_t block_size) {
  require(depth > 0 && columns > 0, "K and N must be positive");
  require(block_size >= kSmallestBlock && std::has_single_bit<uint64_t>(block_size),
          "block_size must be a power of two from {}", kSmallestBlock);
}

int64_t bytes_per_column(const BlockedWeights& weights) {
  return (Size(weights.blocks()) * (weights.block_size / 8) * bits_of(weights.packed)).value();
}

/// With g_idx, each step of the depth names the block whose scale and zero point it takes. This sorts the steps by
/// block, in `weights` and in `a` alike, so that the usual kernel serves. Blocks are padded to the size of the largest.
void sort_depth_by_block(Context& node, const Dims& block_of_step, BlockedWeights& weights, Var& a) {
  require(std::ssize(block_of_step) == weights.depth, "g_idx must have K elements");
  std::vector<Dims> members(weights.blocks());
  for (int64_t step = 0; step < weights.depth; ++step) {
    require(block_of_step[step] >= 0 && block_of_step[step] < weights.blocks(),
            "g_idx names a block that is not there");
    members[block_of_step[step]].push_back(step);
  }
  const BlockedWeights unsorted = weights;
  for (const Dims& steps : members) {
    weights.block_size = std::max<int64_t>(weights.block_size, std::bit_ceil(steps.size()));
  }
  weights.depth = weights.block_size * unsorted.blocks();

  // Padding reads a zero that is put after the last element of each row of `a`.
  const int64_t padding = unsorted.depth;
  Dims order;
  for (Dims& steps : members) {
    steps.resize(weights.block_size, padding);
    order.insert(order.end(), steps.begin(), steps.end());
  }
  a = ops::gather(resized(a, -1, padding + 1), integers(node.builder(), order), -1);

  const Dims shape = {weights.columns, bytes_per_column(weights)};
  const auto sorted_numbers = [unsorted, order, shape, padding] {
    const Tensor from = unsorted.numbers->take();
    Tensor to = Tensor::zeros(DType::U8, shape);
    for (int64_t column = 0; column < shape[0]; ++column) {
      const std::byte* source = from.data() + column * bytes_per_column(unsorted);
      for (int64_t step = 0; step < std::ssize(order); ++step) {
        if (order[step] == padding) continue;
        store_integer(unsorted.packed, to.data() + column * shape[1], step,
                      load_integer(unsorted.packed, source, order[step]));
      }
    }
    return to;
  };
  const Digest key = combine(recipe_key("sorted by block", shape, {unsorted.numbers}), recipe_key("order", order, {}));
  weights.numbers = Constant::derived(key, DType::U8, shape, sorted_numbers);
}

Var blocked_product(Context& node, Var a, BlockedWeights weights) {
  const Size blocks = Size(weights.columns) * weights.blocks();
  weights.numbers =
      table_of(node, with_dtype(node.input(1), DType::U8, "B"), Size(weights.columns) * bytes_per_column(weights), "B");
  weights.scales = table_of(node, node.input(2), blocks, "the scales");
  if (const Var zeros = node.optional_input(3)) {
    const bool is_packed = zeros.dtype() == DType::U8;
    weights.zero_points = table_of(node, zeros, is_packed ? Size(weights.columns) * weights.zero_point_bytes() : blocks,
                                   "the zero points");
  }
  if (const Var block_of_step = node.optional_input(4)) {
    require(is_integer(block_of_step.dtype()), "g_idx must hold integers");
    const Tensor given = node.contents(block_of_step);
    Dims blocks_named(given.size());
    for (int64_t step = 0; step < given.size(); ++step) blocks_named[step] = given.integer_at(step);
    sort_depth_by_block(node, blocks_named, weights, a);
    weights.may_round_input = false;  // ONNX Runtime does not round it either
  }
  const Digest key = recipe_key("blocked",
                                {weights.depth, weights.columns, weights.block_size, bits_of(weights.packed),
                                 weights.may_round_input, static_cast<int64_t>(weights.narrowest_float)},
                                {weights.numbers, weights.scales, weights.zero_points});
  const Dims shape = {weights.depth, weights.columns};
  const Var b = node.builder().constant(Constant::derived(key, DType::F32, shape, weights));
  return ops::cast(ops::matmul(ops::cast(a, DType::F32), b), a.dtype());
}

/// The float type that an `accuracy_level` names.
DType float_type_at(int64_t accuracy_level) {
  constexpr int64_t kF16Level = 2;
  constexpr int64_t kBF16Level = 3;
  if (accuracy_level == kF16Level) return DType::F16;
  return accuracy_level == kBF16Level ? DType::BF16 : DType::F32;
}

Var matmul_n_bits(Context& node) {
  refuse_if(node.flag("weight_prepacked"), "B in a layout for CUDA (weight_prepacked)");
  constexpr int64_t kInt8Level = 4;
  const BlockedWeights weights = {.depth = node.integer("K"),
                                  .columns = node.integer("N"),
                                  .block_size = node.integer("block_size"),
                                  .packed = packed_type(node.integer("bits", 4)),
                                  .may_round_input = node.integer("accuracy_level", 0) == kInt8Level,
                                  .narrowest_float = float_type_at(node.integer("accuracy_level", 0))};
  check_block_sizes(weights.depth, weights.columns, weights.block_size);
  const Var a = ops::with_size(node.input(0), -1, weights.depth, "A");
  const Var bias = node.optional_input(5);
  if (!node.symbols().equal(node.input(1).type().elements(), 0)) return plus(blocked_product(node, a, weights), bias);

  // An empty B stands for a projection that is left out, such as an adapter that is switched off.
  for (const size_t unused : {2, 3, 4}) node.optional_input(unused);
  const Shape shape = joined(sizes_between(a, 0, a.rank() - 1), {weights.columns});
  return plus(ops::full(node.builder(), a.dtype(), shape, 0), bias);
}

/// The values of bitsandbytes' two 4-bit types: FP4, and NF4, whose values are quantiles of a normal distribution.
constexpr std::array<std::array<float, 16>, 2> kFourBitValues = {{
    {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, 0, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F,
     -1.0F / 6, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0, 0.0795803F, 0.1609302F,
     0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
}};

Var matmul_bitsandbytes(Context& node) {
  node.ignore("training_mode");
  const int64_t depth = node.integer("K");
  const int64_t columns = node.integer("N");
  const int64_t block_size = node.integer("block_size");
  const int64_t type = node.integer("quant_type");
  check_block_sizes(depth, columns, block_size);
  require(type == 0 || type == 1, "quant_type must be 0 or 1");
  const Size count = Size(depth) * columns;
  const ConstantPtr codes = table_of(node, with_dtype(node.input(1), DType::U8, "B"), ceil_div(count, 2), "B");
  const ConstantPtr scales = table_of(node, node.input(2), ceil_div(count, block_size), "absmax");

  // The blocks run through all of [N, K], across the ends of its rows. The first code of a byte is in its high bits.
  const auto expanded = [=] {
    const Tensor bytes = codes->take();
    const Tensor factors = scales->take();
    Tensor matrix(DType::F32, {columns, depth});
    const std::span<float> out = matrix.values<float>();
    for (int64_t first = 0; first < matrix.size(); first += block_size) {
      const auto scale = static_cast<float>(factors.number_at(first / block_size));
      for (int64_t i = first; i < std::min(first + block_size, matrix.size()); ++i) {
        const auto byte = std::to_integer<unsigned>(bytes.data()[i / 2]);
        out[i] = kFourBitValues[type][i % 2 == 0 ? byte / 16 : byte % 16] * scale;
      }
    }
    return matrix;
  };
  const Digest key = recipe_key("bitsandbytes", {depth, columns, block_size, type}, {codes, scales});
  const Var a = node.input(0);
  const Var b =
      ops::cast(node.builder().constant(Constant::derived(key, DType::F32, {columns, depth}, expanded)), a.dtype());
  return ops::matmul(a, node.flag("transB", true) ? ops::swap_axes(b, 0, 1) : b);
}

Var gather_block_quantized(Context& node) {
  Var parts[] = {node.input(0), node.input(2), node.optional_input(3)};  // data, scales and zero points
  const int rank = parts[0].rank();
  const int gathered = ops::normalize_axis(node.integer("gather_axis", 0), rank);
  const int blocked = ops::normalize_axis(node.integer("quantize_axis", 1), rank);
  const DType packed = packed_type(node.integer("bits", 4));
  const bool in_bytes = parts[0].dtype() == DType::U8;
  require(!in_bytes || (gathered == 0 && blocked == rank - 1), "bytes are gathered by rows and quantised by columns");
  const Var indices = node.input(1);
  // Only the chosen rows are expanded, unless the blocks lie along the gathered axis.
  for (Var& part : parts) {
    if (part && gathered != blocked) part = ops::gather(part, indices, gathered);
  }
  const int64_t axis = blocked > gathered ? blocked + indices.rank() - 1 : blocked;
  const auto unpacked = [&](Var bytes) {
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

void add_microsoft_blocked(Registry& registry) {
  registry.add("com.microsoft.GatherBlockQuantized", 1, gather_block_quantized);
  registry.add("com.microsoft.MatMulBnb4", 1, matmul_bitsandbytes, "The weights are expanded to floats in memory.");
  registry.add("com.microsoft.MatMulNBits", 1, matmul_n_bits,
               "At `accuracy_level` 4 the host rounds each block of the input to 8 bits;"
               " at other levels it computes in float32. For an NPU, see [npu-rewrites.md](npu-rewrites.md).");
}

}  // namespace jumar::frontend
