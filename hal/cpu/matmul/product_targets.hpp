#pragma once

// The usual SIMD targets, and those with instructions for 8-bit and BF16 products.
#define JUMAR_EXTRA_TARGETS (HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_NEON_BF16)

#include "hal/cpu/tile/targets.hpp"
