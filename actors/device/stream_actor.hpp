#pragma once

#include <vector>

#include "actors/core/actor.hpp"
#include "hal/device/launch.hpp"

namespace jumar::actors {

struct Step;

/// Stream actors that one graph has leased together.
struct Lane {
  uint64_t lease = 0;  // rises with each grant
  std::vector<Address> streams;
};

/// The cargo of Launch, EventRecorded and StreamDone. The graph reuses it once every stream is done.
struct Flight {
  /// Only that stream's actor touches it, from the first of its messages to StreamDone.
  struct Cursor {
    bool launched = false;
    size_t position = 0;
    std::vector<bool> heard;
    std::shared_ptr<Flight> flight;  // while it waits for the HAL's answer
  };

  uint64_t id = 0;
  hal::Launch launch;
  Address graph;
  std::shared_ptr<const Lane> lane;
  std::vector<Cursor> cursors;
  Step* step = nullptr;  // the graph's
};

std::unique_ptr<Actor> make_stream_actor(std::shared_ptr<hal::Stream> stream);

}  // namespace jumar::actors
