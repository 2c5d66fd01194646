#pragma once

#include "actors/core/actor.hpp"
#include "hal/device/device.hpp"

namespace jumar::actors {

/// Issues one launch at a time to one stream of a device. It takes Launch and EventRecorded, and answers StreamDone.
std::unique_ptr<Actor> make_stream_actor(std::shared_ptr<hal::Stream> stream);

}  // namespace jumar::actors
