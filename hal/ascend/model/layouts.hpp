#pragma once

#include "hal/ascend/model/chip.hpp"
#include "hal/ascend/operators/acl_program.hpp"

// Where CANN converts tensors to and from the cube's own layout.

namespace jumar::hal::ascend {

/// The tensors that a call converts, each with a vector kernel of its own.
std::vector<const AclTensor*> converted_tensors(const Chip& chip, const AclCall& call);

/// Whether CANN would convert the layer's plain weights at each call, and takes tiled ones in their place.
bool wants_tiled_weights(const Chip& chip, const Kernel& layer);

}  // namespace jumar::hal::ascend
