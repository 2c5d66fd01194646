#pragma once

#include "actors/compile/worker.hpp"
#include "actors/device/device_table.hpp"
#include "actors/graph/port.hpp"

namespace jumar::actors {

using PortPtr = std::shared_ptr<GraphPort>;

/// The answer to AddGraph.
struct Added {
  PortPtr port;
  uint64_t number = 0;
  bool is_new = true;  // false for one more instance
};

/// The node actor, if there is one, and which models' requests go through it.
struct Cluster {
  Address node;
  std::function<bool(const Model&)> distributes;
};

/// Owns the graph table and the variables, orders the requests that share a variable or a host's stream, supervises the
/// compile workers, and stops all other actors at Shutdown.
std::unique_ptr<Actor> make_session_actor(DeviceTable devices, std::shared_ptr<Workshop> workshop, Cluster cluster);

}  // namespace jumar::actors
