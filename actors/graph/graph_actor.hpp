#pragma once

#include "actors/core/actor.hpp"
#include "actors/device/device_table.hpp"

namespace jumar::actors {

/// The actor that runs the requests of one graph. With a `node`, they go there in place of `devices`.
std::unique_ptr<Actor> make_graph_actor(uint64_t number, DefinitionPtr definition, Address session,
                                        const DeviceTable& devices, Address node);

}  // namespace jumar::actors
