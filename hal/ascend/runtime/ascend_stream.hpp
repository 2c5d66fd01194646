#pragma once

#include "hal/ascend/runtime/context.hpp"

namespace jumar::hal::ascend {

/// Neither makes a CANN call on the caller's thread.
std::shared_ptr<Stream> make_stream(std::shared_ptr<Context> context, const DeviceOptions& options, Executor& executor);
std::shared_ptr<Event> make_event(std::shared_ptr<Context> context);

}  // namespace jumar::hal::ascend
