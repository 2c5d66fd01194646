#pragma once

#include <jumar/model.hpp>

#include "actors/cluster/transport/link.hpp"
#include "actors/device/device_table.hpp"

namespace jumar::actors {

/// What a session needs in order to serve others.
struct Serving {
  std::string advertise;
  LoadOptions load;
  /// The most bytes of tensors that it takes in one message. 0 follows the memory of the machine or its cgroup.
  uint64_t max_payload_bytes = 0;
};

/// Whether a session with these options may run a graph on other nodes, or in stages.
bool may_distribute(const SessionOptions& options);
/// Whether it does so with this graph.
bool distributes(const SessionOptions& options, const DeviceTable& devices, const Model& model);

/// Owns this process's place in a cluster: its peers and their transfer credits, the stages that it hosts, and the
/// requests that it has sent out. Its first message is Start. `link` is null without other nodes.
std::unique_ptr<Actor> make_node_actor(SessionOptions options, DeviceTable devices, std::shared_ptr<Link> link,
                                       Serving serving);

}  // namespace jumar::actors
