#pragma once

#include "messages/plan/tuned.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/ir/pattern.hpp"
#include "runtime/ir/quantization.hpp"
#include "runtime/passes/tune/tune.hpp"

// The steps of `tune`, in their order, and what they share.

namespace jumar::tuning {

/// A group normalisation after a convolution becomes sums over each channel, which can run channels-last.
Graph split_group_norms(Graph graph, const PassContext& context);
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

// These build the Tuned kernels for one primitive, or return null where the host has none for it. `result` is the shape
// of the result.

/// Both `x` and the result are channels-last. `inputs` are those of the Conv.
Var lower_conv(const Conv& conv, Var x, std::span<const Var> inputs, const Shape& result, const TuneOptions& options);
/// The two cases of lower_conv: an ordinary convolution, and a transposed one.
Var lower_forward(PackedConv work, Var x, Var w, std::span<const Var> zero_points, const Shape& result);
Var lower_transposed(const PackedConv& work, Var x, Var w, const Shape& result);
/// Null unless the convolution has so few output channels that it is quicker to add up its taps afterwards.
Var lower_narrow(PackedConv work, Var x, Var w, const Shape& result);
/// `x` and the result have the same layout.
Var lower_pool(const Pool& pool, Var x, const Shape& result, bool channels_last);
Var lower_matmul_by_constant(std::span<const Var> inputs, const Type& result, const TuneOptions& options);
/// `inputs` are those of an Attention, and then its spans if it has any. The result's axes are stored in `order`.
Var lower_attention(StridedAttention work, std::span<const Var> inputs, const Dims& order);
/// The order in which to store a result's axes: that of the transpose which alone reads it, if it keeps the last axis.
Dims stored_order(const Graph& graph, const std::vector<int>& readers, int rank);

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

/// Matches the result of a Tuned node whose work is a T.
template <class T>
pattern::Pattern tuned(std::vector<pattern::Pattern> operands) {
  return pattern::produced([](Var y) { return work_of<T>(y.producer()) != nullptr; }, std::move(operands));
}

/// Whether Tuned kernels take this type. They compute in F32, so the 16-bit types are cast before and after.
inline bool computes_in_f32(DType dtype) { return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16; }

inline Arithmetic float_arithmetic(const TuneOptions& options) {
  return options.bf16 ? Arithmetic::BF16 : Arithmetic::F32;
}

}  // namespace jumar::tuning
