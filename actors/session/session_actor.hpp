#pragma once

#include <functional>

#include <jumar/model.hpp>

#include "actors/core/actor.hpp"

namespace jumar::actors {

struct CompileContext;

/// The node actor, if there is one, and which models' requests go through it.
struct Cluster {
  Address node;
  std::function<bool(const Model&)> distributes;
};

/// Owns the table of graphs and the variables, orders the requests that share a variable or a host's stream, supervises
/// the compile workers, and stops all other actors at Shutdown.
std::unique_ptr<Actor> make_session_actor(std::shared_ptr<CompileContext> compile_context, Cluster cluster);

}  // namespace jumar::actors
