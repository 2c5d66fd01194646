#pragma once

#include "hal/executor/executor.hpp"

namespace jumar::hal {

/// Inside a pool's short job, this keeps `action` until that job ends or starts a kernel. Elsewhere it runs at once.
void run_after_job(Job action);

}  // namespace jumar::hal
