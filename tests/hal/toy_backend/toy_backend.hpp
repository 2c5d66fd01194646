#pragma once

#include "hal/device/backend.hpp"

// The smallest back end that runs a model, and a starting point for a real one. Its chip multiplies float32 matrices,
// with a bias if there is one. All other work falls back to the host.

namespace jumar::toy {

std::shared_ptr<const hal::Backend> make_backend();

/// How many products the toy devices of this process have computed.
int products_computed();

}  // namespace jumar::toy
