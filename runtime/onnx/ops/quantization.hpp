#pragma once

#include "runtime/onnx/context.hpp"

namespace jumar::frontend {

/// The operands of a float product in a QDQ model, as they were before DequantizeLinear.
struct QuantizedOperands {
  Var x;
  Var w;
  Var x_zero_point;
  Var w_zero_point;
  Var scale;  // of the sums: one value, or one for each output channel

  /// The float product, from the integer one.
  Var rescale(Var sums, int channel_axis) const;
};

/// Those of `node`, if integers can do its work: constant 8-bit weights, with at most a scale for each output channel,
/// which lie along `weight_channel_axis`.
std::optional<QuantizedOperands> quantized_operands(Context& node, int weight_channel_axis);

}  // namespace jumar::frontend
