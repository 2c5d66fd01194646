#pragma once

#include <jumar/model.hpp>

#include "actors/cluster/link.hpp"
#include "actors/device/device_table.hpp"

namespace jumar::actors {

/// What a session needs in order to serve others.
struct Serving {
  std::string advertise;
  LoadOptions load;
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
