#pragma once

#include "hal/device/backend.hpp"

namespace jumar::hal::ascend {

/// "ascend" and "ascend:N": Huawei's NPUs, through CANN.
std::shared_ptr<const Backend> make_backend();

}  // namespace jumar::hal::ascend
