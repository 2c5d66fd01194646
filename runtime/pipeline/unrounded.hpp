#pragma once

#include "runtime/pipeline/stages.hpp"

namespace jumar {

/// Makes a stage take and give 16-bit values as F32, so that a cut does not round what the host has computed in F32.
/// Each list has an entry for each input or output: its 16-bit type if it is to cross so, and otherwise Undefined.
SourcePtr with_unrounded_edges(const SourcePtr& stage, std::span<const DType> inputs, std::span<const DType> outputs);

}  // namespace jumar
