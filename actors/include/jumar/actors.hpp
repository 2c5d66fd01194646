#pragma once

#include <caf/actor.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/fwd.hpp>

#include <jumar/session.hpp>

// For hosts that use CAF 0.17.6. No other header of Jumar shows it.

// These travel by reference, within one process.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(jumar::Inputs)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(jumar::Result)

namespace jumar {

/// A session whose actors run on `system`'s scheduler. Its kernels keep threads of their own. `system` must outlive it,
/// and its blocking calls, the destructor among them, are not for event-based actors.
JUMAR_API Session make_session(caf::actor_system& system, SessionOptions options = {});

/// An actor that serves `graph` while it has a handle or a request. Told to exit, it cancels its requests. It takes:
///
///   (Inputs) -> Result
///   (std::string, Inputs) -> (std::string, Result)   a Run and a Done of protocol.fbs, with a number of your choice;
///                                                    of Run, only `request` and `priority` count
///   (std::string)                                    a Cancel with that number
JUMAR_API caf::actor spawn_graph_actor(caf::actor_system& system, GraphHandle graph);

}  // namespace jumar
