#include "runtime/ir/blocked_weights.hpp"
#include "runtime/ir/folder.hpp"
#include "runtime/passes/offload/rules.hpp"

// A matmul by weights that were expanded from 4 or 8 bits becomes a PackedMatMul, which expands them as it goes. An NPU
// does that only in 16-bit floats, so the product must be in 16 bits already, or the model must allow it.

namespace jumar::offloading {
namespace {

using namespace pattern;

/// The constant operands of a PackedMatMul. Scales and offsets may be in any float type, and the offsets may be null.
struct PackedWeights {
  Var levels;
  Var scales;
  Var offsets;
};

/// The constant that `weights` are a cast of, or else their own.
ConstantPtr before_cast(Var weights) {
  const auto* folded = weights.constant()->recipe_as<FoldedKernel>();
  return folded && is_any<Cast>(folded->kernel.op) ? folded->inputs[0] : weights.constant();
}

std::optional<PackedWeights> from_blocked(Builder& builder, const Constant& source, const Shape& shape) {
  const auto* blocked = source.recipe_as<BlockedWeights>();
  if (!blocked || shape != Shape{blocked->depth, blocked->columns}) return std::nullopt;
  if (blocked->depth % blocked->block_size != 0 || blocked->columns % 2 != 0) return std::nullopt;
  const auto derive = [&](std::string_view name, DType dtype, int64_t rows, Tensor (BlockedWeights::*compute)() const) {
    const auto recipe = [weights = *blocked, compute] { return (weights.*compute)(); };
    return builder.constant(
        Constant::derived(combine(source.key(), digest_text(name)), dtype, {rows, blocked->columns}, recipe));
  };
  PackedWeights packed{derive("levels", blocked->signed_type(), blocked->depth, &BlockedWeights::signed_levels),
                       derive("scales", DType::F32, blocked->blocks(), &BlockedWeights::scales_by_block)};
  if (blocked->zero_points) {
    packed.offsets = derive("offsets", DType::F32, blocked->blocks(), &BlockedWeights::offsets_by_block);
  }
  return packed;
}

/// `levels` are [K, N]. `scales` broadcast to [blocks, N], and so does `zero_points` unless it is null.
std::optional<PackedWeights> from_levels(Var levels, Var scales, Var zero_points, const Size& blocks) {
  const DType stored = levels.dtype();
  if (!is_byte(stored) && stored != DType::I4 && stored != DType::U4) return std::nullopt;
  const Shape per_block = {blocks, levels.dim(1)};
  const double shift = is_signed(stored) ? 0 : 1 << (bits_of(stored) - 1);
  PackedWeights packed{levels, ops::broadcast_to(scales, per_block)};
  if (shift != 0) {
    packed.levels = ops::cast(ops::cast(levels, DType::I16) - shift, is_byte(stored) ? DType::I8 : DType::I4);
  }
  const Var zeros = zero_points ? ops::cast(zero_points, DType::F32) : ops::scalar(*levels.builder, DType::F32, 0);
  if (ops::uniform_value(zeros) != shift) packed.offsets = ops::broadcast_to(shift - zeros, per_block);
  return packed;
}

std::optional<PackedWeights> from_dequantized(Builder& builder, const ConstantPtr& source, const Shape& shape) {
  if (const std::optional<ChannelQuantized> w =
          quantized_by_channel(ops::reshape(builder.constant(source), shape), 1)) {
    return from_levels(w->levels, w->scale, w->zero_point, 1);
  }
  // A DequantizeLinear in blocks along the depth works on [blocks, block size, N].
  const auto* recipe = source->recipe_as<DequantizedWeights>();
  const Dims& in_blocks = source->shape();
  if (!recipe || in_blocks.size() != 3 || shape != Shape{in_blocks[0] * in_blocks[1], in_blocks[2]})
    return std::nullopt;
  if (recipe->scale_shape != Dims{in_blocks[0], 1, in_blocks[2]}) return std::nullopt;
  const auto as_table = [&](const ConstantPtr& table) {
    const bool single = element_count(table->shape()) == 1;
    return ops::reshape(builder.constant(table), single ? Shape() : Shape{in_blocks[0], in_blocks[2]});
  };
  return from_levels(ops::reshape(builder.constant(recipe->levels), shape), as_table(recipe->scale),
                     recipe->zero_point ? as_table(recipe->zero_point) : Var(), in_blocks[0]);
}

/// `product`, a MatMul, computed from `x` in `dtype`. Null if its weights were never packed.
Var packed_product(Var product, Var x, DType dtype, const OffloadTarget& target) {
  Builder& builder = *product.builder;
  const Var weights = product.operand(1);
  const ConstantPtr source = before_cast(weights);
  std::optional<PackedWeights> packed = from_blocked(builder, *source, weights.shape());
  if (!packed) packed = from_dequantized(builder, source, weights.shape());
  if (!packed) return {};
  std::vector<Var> inputs = {ops::cast(x, dtype), packed->levels, ops::cast(packed->scales, dtype)};
  if (packed->offsets) inputs.push_back(ops::cast(packed->offsets, dtype));
  return add_if_taken(target, PackedMatMul{}, inputs, {dtype, product.shape()}, {product});
}

/// The 16-bit type that the model allows an F32 product by these weights to be computed in, or F32.
DType allowed_type(Var weights) {
  const auto* blocked = weights.constant()->recipe_as<BlockedWeights>();
  if (!blocked) return DType::F32;
  // BF16 has as many digits as the 8 bits that the input may be rounded to, and cannot overflow as F16 could.
  return blocked->may_round_input ? DType::BF16 : blocked->narrowest_float;
}

}  // namespace

Var form_packed_matmul(Var y, const OffloadTarget& target) {
  static const Pattern x = any();
  static const Pattern weights = constant().where([](Var w) { return w.rank() == 2 && is_float(w.dtype()); });
  static const Pattern product = op<MatMul>({maybe_widened(x), weights});
  static const Pattern whole = maybe_rounded(product);
  return replace(whole, y, [&](const Match& found) {
    // In a 16-bit model, MatMulNBits is lowered in F32 between two casts. The product goes back to the model's type.
    const DType own = found[x].dtype();
    if (bits_of(own) == 16 && own == y.dtype()) return packed_product(found[product], found[x], own, target);

    const DType allowed = allowed_type(found[weights]);
    if (y.dtype() != DType::F32 || allowed == DType::F32) return Var();
    const Var narrow = packed_product(y, found[x], bits_of(own) == 16 ? own : allowed, target);
    return narrow ? ops::cast(narrow, DType::F32) : Var();
  });
}

}  // namespace jumar::offloading
