#pragma once

// This header has moved.
#include "hal/cpu/simd/dispatch.hpp"
