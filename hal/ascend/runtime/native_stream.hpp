#pragma once

#include "hal/device/native_stream.hpp"

namespace jumar::hal::ascend {

/// `stream` belongs to the calling thread's current CANN context. Null makes a new stream there.
std::unique_ptr<NativeStream> wrap_cann_stream(void* stream);

}  // namespace jumar::hal::ascend
