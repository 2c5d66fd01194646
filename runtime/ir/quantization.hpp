#pragma once

#include "runtime/ir/builder.hpp"

// What passes need to know about quantised values. ops::quantize and ops::dequantize make them.

namespace jumar {

inline bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

/// The zero point of the Quantize or Dequantize that made `y`. Null if it has none.
Var zero_point_of(Var y);

/// The recipe of a constant that ops::dequantize made. Work on constants folds as soon as it is built, so a later pass
/// reads here which integers the floats came from. The scale and the zero point broadcast against `levels`.
struct DequantizedWeights {
  ConstantPtr floats;
  ConstantPtr levels;  // in the order of `floats`
  ConstantPtr scale;
  Dims scale_shape;        // in the rank of `floats`
  ConstantPtr zero_point;  // null for 0; it has one element, or as many as `scale`

  Tensor operator()() const { return floats->take(); }
};

/// Constant weights as they were before a Dequantize.
struct ChannelQuantized {
  Var levels;      // in the shape of the weights
  Var scale;       // of rank 0, or with one element for each channel
  Var zero_point;  // likewise, or null
};
/// What `weights` were dequantised from, if they have at most one scale for each index along `channel_axis`.
std::optional<ChannelQuantized> quantized_by_channel(Var weights, int channel_axis);

/// A quantised model's F32 bias is a whole number of the units of its integer sums, so it can be added to the sums with
/// no rounding. Returns that I32 number, or null if `bias / unit` is not a constant of whole numbers.
Var in_whole_units(Var bias, Var unit);

}  // namespace jumar
