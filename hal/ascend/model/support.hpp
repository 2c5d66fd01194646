#pragma once

#include <functional>

#include "hal/ascend/model/chip.hpp"

// Which kernels an Ascend chip takes. DeviceModel, in hal/device/profile.hpp, says what each function answers.

namespace jumar::hal::ascend {

struct AclProgram;

EngineRole role_for(const Chip& chip, const Kernel& kernel);

/// It judges by the chip's lists of types.
std::string refusal(const Chip& chip, EngineRole role, const Kernel& kernel);

/// Says why a card refuses a kernel's aclnn calls. It returns an empty string if the card takes them.
using CallCheck = std::function<std::string(const AclProgram&)>;
/// It judges by `check`, in place of the chip's lists of types.
std::string refusal(const Chip& chip, EngineRole role, const Kernel& kernel, const CallCheck& check);

Layer fusable_part(const Chip& chip, const Kernel& layer);

}  // namespace jumar::hal::ascend
