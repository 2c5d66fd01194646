#pragma once

#include "hal/device/backend.hpp"

namespace jumar::hal {

/// "cpu": the host as a device.
std::shared_ptr<const Backend> make_cpu_backend();
/// "sim:CHIP": a chip of any other back end, planned and timed by its profile and computed on the host. A bare "sim" is
/// the same device as "cpu".
std::shared_ptr<const Backend> make_sim_backend();

}  // namespace jumar::hal
