#pragma once

#include <string>
#include <vector>

#include "hal/cpu/kernel.hpp"
#include "messages/plan/tile_program.hpp"

namespace jumar::hal::cpu {

/// The instruction sets that this build and this CPU share, best first, such as "AVX3", "AVX2" and "SSE2".
/// A kernel is prepared for the first, or for the one that the environment variable JUMAR_SIMD then names.
std::vector<std::string> simd_targets();

}  // namespace jumar::hal::cpu
