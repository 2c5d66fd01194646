#pragma once

#include "runtime/onnx/ops/idioms.hpp"
#include "runtime/onnx/registry.hpp"

namespace jumar::frontend {

void add_sequences(Registry& registry);
void add_text(Registry& registry);
void add_selections(Registry& registry);
void add_sampling(Registry& registry);
void add_signals(Registry& registry);
void add_random(Registry& registry);
void add_recurrences(Registry& registry);
void add_optimizers(Registry& registry);
void add_ml_features(Registry& registry);
void add_ml_models(Registry& registry);
void add_ml_trees(Registry& registry);
void add_microsoft_attention(Registry& registry);
void add_microsoft_fusions(Registry& registry);
void add_microsoft_quantized(Registry& registry);

/// The outputs of a standard operator of the newest opset, as a step in lowering `node`. Inputs may be null.
std::vector<Var> apply_all(Context& node, const std::string& op_type, const std::vector<Var>& inputs, size_t outputs,
                           Attributes attributes = {});
Var apply(Context& node, const std::string& op_type, const std::vector<Var>& inputs, Attributes attributes = {});

/// A HostCall with one output.
Var host_call(Context& node, std::string name, const std::vector<Var>& inputs, Type output, Attributes attributes = {});
/// Of a tensor whose shape depends on data.
Type unsized(DType dtype);

/// Each of these returns `x`, or throws with `what` as its name. A null `x` passes.
Var with_rank(Var x, int rank, std::string_view what);
Var with_dtype(Var x, DType dtype, std::string_view what);
/// The result has exactly `shape`, which guards hold equal to x's own.
Var with_shape(Var x, const Shape& shape, std::string_view what);

/// F64 for F64, and F32 for the other floats. Throws for any other type.
DType working_type(Var x);
/// `x` cut, or padded with zeros, at the end of `axis`.
Var resized(Var x, int64_t axis, const Size& size);
/// `x`, or `x + addend` unless that is null.
Var plus(Var x, Var addend);
Var integers(Builder& builder, const Dims& values);
/// Throws ErrorCode::Unsupported if `used`.
void refuse_if(bool used, std::string_view what);

/// The product of a float `a`, quantised as a whole at run time, and 8-bit weights.
Var dynamic_quantized_matmul(Context& node, Var a, Var b, Var b_scale, Var b_zero_point);
/// The product of two 8-bit matrices, times `scale`. Either zero point may be null.
Var scaled_integer_matmul(Context& node, Var a, Var b, Var a_zero_point, Var b_zero_point, Var scale);

}  // namespace jumar::frontend
