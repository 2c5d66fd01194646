#pragma once

#include "messages/plan/tuned.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/passes/tune/tune.hpp"

// The steps of `tune`, in their order, and what they share.

namespace jumar::tuning {

/// Convolutions, pools and matmuls by a constant become Tuned kernels, and work between them moves to channels-last.
Graph lower_matrix_work(const Graph& graph, const PassContext& context, const TuneOptions& options);
/// Moves scales, biases, residuals and activations into the kernels whose results they alone read.
Graph attach_tails(const Graph& graph, const PassContext& context);
/// Moves a pointwise convolution into the depthwise one that alone reads it, where its result would not stay in cache.
Graph join_expansions(const Graph& graph, const PassContext& context);
/// Makes one matmul of those that project one input for attention.
Graph merge_projections(const Graph& graph, const PassContext& context);
/// Attention and matmuls of two activations become Tuned kernels that read through views.
Graph read_views_in_place(const Graph& graph, const PassContext& context, const TuneOptions& options);
/// Keeps the weights of F32 matmuls in 16 bits, where they are many and that loses nothing.
Graph halve_weights(const Graph& graph, const PassContext& context);
/// Rows of a table that is also packed for a matmul are read from the packed copy, so that it is the only one.
Graph gather_from_packed(const Graph& graph, const PassContext& context);
/// Turns the packing of constants into lazy constants.
Graph fold_packing(const Graph& graph, const PassContext& context);

/// Channels-last to channels-last. Null where the host has no Tuned kernel for it.
Var lower_conv(const Conv& conv, Var x, std::span<const Var> inputs, const Shape& result, const TuneOptions& options);
/// lower_conv, for a convolution that is not transposed and for one that is.
Var lower_forward(PackedConv work, Var x, Var w, std::span<const Var> zero_points, const Shape& result);
Var lower_transposed(const PackedConv& work, Var x, Var w, const Shape& result);
/// `x` and `result` are in one layout, which stays. Null where the host has only a plain kernel.
Var lower_pool(const Pool& pool, Var x, const Shape& result, bool channels_last);
Var lower_matmul_by_constant(std::span<const Var> inputs, const Type& result, const TuneOptions& options);

struct DequantizedBytes {
  Var bytes;
  Dequantizer levels;
};
/// What `x` was made from, if that is bytes with one constant zero point and scale.
std::optional<DequantizedBytes> as_dequantized(Var x);

inline Var add_tuned(TunedKernel kernel, const std::vector<Var>& inputs, Type output) {
  const Tuned op{std::make_shared<const TunedKernel>(std::move(kernel))};
  return inputs[0].builder->add(op, inputs, {std::move(output)})[0];
}

/// The work of a Tuned node, if it is a T.
template <class T>
const T* work_of(const Node* node) {
  const Tuned* tuned = node ? node->as<Tuned>() : nullptr;
  return tuned ? std::get_if<T>(&tuned->kernel->work) : nullptr;
}

/// The types that Tuned kernels compute in F32, between casts if need be.
inline bool computes_in_f32(DType dtype) { return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16; }

inline bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

inline Arithmetic float_arithmetic(const TuneOptions& options) {
  return options.bf16 ? Arithmetic::BF16 : Arithmetic::F32;
}

}  // namespace jumar::tuning
