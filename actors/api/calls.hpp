#pragma once

#include <jumar/session.hpp>

#include "actors/graph/port.hpp"
#include "actors/graph/snapshot.hpp"

// What the functions of Session and GraphHandle have in common. All of it runs on the host's thread.

namespace jumar::actors {

GraphSnapshot inspect(GraphPort& port);
/// The variable's value after the requests submitted so far. It shares its bytes with the session's.
std::optional<Value> peek_variable(ActorContext& context, const Address& session, const std::string& name,
                                   State state = {});

/// Runs a request on the calling thread, and returns the slices that it went through.
std::vector<Visited> run_for_trail(const PortPtr& port, Inputs inputs);

}  // namespace jumar::actors
