#pragma once

#include "runtime/onnx/load/source.hpp"

// A QDQ model spells an 8-bit product as a float one between DequantizeLinear nodes. Dequantised weights fold to a
// constant as soon as they are lowered, so the loader shows each product what its operands were made from.

namespace jumar::frontend {

/// The attribute that marks such a product. It holds the axis of the weights' scales.
constexpr const char* kWeightScaleAxis = "__weight_scale_axis";
/// From this input on, it has the tensor, scale and zero point of its first operand, then those of its second.
constexpr size_t kFirstQuantizedInput = 3;

/// Marks each Conv, MatMul and Gemm whose two operands come from DequantizeLinear.
void link_quantized_products(SourceGraph& graph);

}  // namespace jumar::frontend
