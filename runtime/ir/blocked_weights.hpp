#pragma once

#include "messages/values/constant.hpp"

namespace jumar {

/// A matrix whose `columns` each have `depth` small unsigned numbers, in blocks that have a scale and a zero point.
/// As the recipe of an F32 constant, it lets the host's matmul keep the numbers as they are.
struct BlockedWeights {
  int64_t depth;
  int64_t columns;
  int64_t block_size;  // a power of two from 16
  DType packed;
  ConstantPtr numbers;
  ConstantPtr scales;
  ConstantPtr zero_points;             // null for the middle of the range; packed as the numbers are, or floats
  bool may_round_input = false;        // whether the model lets the other operand be rounded to 8 bits
  DType narrowest_float = DType::F32;  // the type that the model lets the product be computed in
  DType strip_scales = DType::F32;     // the type of the scales in strips, which must hold them exactly

  int64_t blocks() const { return (depth - 1) / block_size + 1; }
  /// Each column's packed zero points start at a byte.
  int64_t zero_point_bytes() const { return (blocks() * bits_of(packed) + 7) / 8; }
  /// The middle of the numbers' range.
  int middle() const { return 1 << (bits_of(packed) - 1); }
  /// `table` holds the contents of `zero_points`, if there are any.
  double zero_point(const Tensor& table, int64_t column, int64_t block) const;

  /// Computes the weights as F32[depth, columns].
  Tensor operator()() const;

  /// The weights in the layout that BlockedMatMul takes.
  Tensor in_strips() const;
  Dims strips_shape() const;
  /// The words of a block before its numbers: its scales, and its shifts unless the zero point is the middle level.
  int64_t header_words() const;

  /// The operands of a PackedMatMul. The levels are [depth, columns], and the two tables are F32[blocks, columns].
  /// `depth` must be whole blocks, and `columns` even.
  DType signed_type() const { return packed == DType::U8 ? DType::I8 : DType::I4; }
  Tensor signed_levels() const;
  Tensor scales_by_block() const;
  Tensor offsets_by_block() const;
};

/// The recipe of the constant that BlockedMatMul takes.
struct BlockedStrips {
  BlockedWeights weights;

  Tensor operator()() const { return weights.in_strips(); }
};

}  // namespace jumar
