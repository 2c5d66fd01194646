#pragma once

#include <functional>

#include "hal/ascend/model/chip.hpp"
#include "hal/ascend/operators/acl_program.hpp"

// Which kernels an Ascend chip takes. DeviceModel, in hal/device/profile.hpp, says what each function answers.

namespace jumar::hal::ascend {

EngineRole role_for(const Chip& chip, const Kernel& kernel);

/// It judges by the chip's lists of types.
std::string refusal(const Chip& chip, EngineRole role, const Kernel& kernel);

/// Says why a card refuses the calls of a kernel. It returns an empty string if the card takes them.
using CallCheck = std::function<std::string(const Kernel&)>;
/// It judges by `check`, in place of the chip's lists of types.
std::string refusal(const Chip& chip, EngineRole role, const Kernel& kernel, const CallCheck& check);

/// The calls that the chip's lists of types allow: the fused ones if possible, and else the plain ones.
AclProgram program_for(const Chip& chip, const Kernel& kernel);

Layer fusable_part(const Chip& chip, const Kernel& layer);

}  // namespace jumar::hal::ascend
