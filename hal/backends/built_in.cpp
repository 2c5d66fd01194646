#include "hal/ascend/ascend_backend.hpp"
#include "hal/sim/sim_backend.hpp"

// This is the only file outside a back end's folder that includes anything from it.

namespace jumar::hal {

std::vector<std::shared_ptr<const Backend>> built_in_backends() {
  return {make_cpu_backend(), make_sim_backend(), ascend::make_backend()};
}

}  // namespace jumar::hal
