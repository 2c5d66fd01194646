#pragma once

#include <jumar/session.hpp>

#include "actors/graph/snapshot.hpp"

// What the functions of Session and GraphHandle have in common. All of it runs on the host's thread.

namespace jumar::actors {

GraphSnapshot inspect(GraphPort& port);
/// The variable's value after the requests submitted so far, which shares its bytes with the session's.
std::optional<Value> peek_variable(Stage& stage, const Address& session, const std::string& name);

/// Runs `request` on the calling thread, and throws its error.
void run_request(const RequestPtr& request, Inputs inputs, RunOptions options);
RequestPtr make_request(const std::shared_ptr<GraphPort>& port, fb::Goal goal = fb::Goal::Run);

}  // namespace jumar::actors
