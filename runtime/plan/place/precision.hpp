#pragma once

#include "hal/device/profile.hpp"
#include "runtime/ir/builder.hpp"
#include "runtime/plan/place/node_rules.hpp"
#include "runtime/slice/slice.hpp"

namespace jumar {

/// The 16-bit type that the option `precision` names, if it names one. Throws ErrorCode::InvalidArgument.
std::optional<DType> narrowed_type(const CompileOptions& options);

/// The host has no 16-bit arithmetic to gain speed from, so it computes in F32 unless the user asks for fp16.
HalfArithmetic half_arithmetic(const CompileOptions& options, const hal::Profile& profile);

/// Whether the graph stays as it is, because the host's matrix kernels round their operands to BF16 themselves.
bool narrows_in_kernels(const CompileOptions& options, const hal::Profile& profile);

/// Moves a 16-bit graph's sums, squares and powers to F32, with the vector work that follows them. Their results are
/// rounded where matrix work, a composite, one of the model's Casts or an output reads them.
Graph protect_range(Graph graph, const PassContext& context);

/// Computes an F32 graph's matrix work, and what follows it, in the 16-bit `dtype`. Sums, what may overflow and pinned
/// nodes stay in F32. Inputs and outputs keep their types.
Graph narrow_precision(const Graph& graph, DType dtype, const NodeRules& rules, const PassContext& context);

}  // namespace jumar
