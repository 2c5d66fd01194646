#pragma once

// The usual SIMD targets, and the Arm one with instructions for 8-bit and BF16 products.
#define JUMAR_EXTRA_TARGETS HWY_NEON_BF16

#include "hal/cpu/simd/targets.hpp"
