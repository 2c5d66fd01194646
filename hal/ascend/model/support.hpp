#pragma once

#include "hal/device/profile.hpp"

namespace jumar::hal {

namespace ascend {
struct AclProgram;
}

/// The NPU engine that would run a kernel, if any does.
std::string_view engine_for(const Profile& profile, const Kernel& kernel);

/// Why the device refuses a kernel's aclnn calls; empty if it takes them.
using CallCheck = std::function<std::string(const ascend::AclProgram&)>;

/// As refusal() in hal/device/profile.hpp, with `check` in place of the profile's lists of types.
std::string refusal(const Profile& profile, std::string_view engine, const Kernel& kernel, const CallCheck& check);

}  // namespace jumar::hal
