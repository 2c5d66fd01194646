#pragma once

// This header has moved.
#include "hal/cpu/tuned.hpp"
