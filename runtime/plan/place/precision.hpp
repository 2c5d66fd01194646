#pragma once

#include "hal/device/profile.hpp"
#include "runtime/ir/builder.hpp"
#include "runtime/plan/place/node_rules.hpp"

namespace jumar {

/// The type that the option `precision` names; none for the model's own. Throws ErrorCode::InvalidArgument.
std::optional<DType> precision_of(const CompileOptions& options);

/// Whether the graph stays as it is, because the host's matrix kernels round their operands to BF16 themselves.
bool narrows_in_kernels(const CompileOptions& options, const hal::Profile& profile);

/// `graph` computing in `dtype`, with its inputs and outputs in their own types. F32 widens all work on 16-bit floats.
/// F16 and BF16 narrow matrix work and what follows it, but for sums, for what may overflow, and for pinned nodes.
Graph convert_precision(const Graph& graph, DType dtype, const NodeRules& rules, const PassContext& context);

}  // namespace jumar
