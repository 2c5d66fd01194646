#pragma once

#include <string>
#include <vector>

#include "hal/cpu/kernel.hpp"
#include "messages/plan/tile_program.hpp"

namespace jumar::hal::cpu {

/// The available instruction sets for which tile programs have routines of their own, such as "AVX3", "AVX2" and
/// "SSE2".
std::vector<std::string> simd_targets();

}  // namespace jumar::hal::cpu
