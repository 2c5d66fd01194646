#pragma once

#include <caf/actor_system.hpp>

#include "actors/core/countdown.hpp"

namespace jumar::actors {

/// Creating a system or an actor leaves a reference to the system's logger in the calling thread, and a system's
/// destructor waits for all of them. This drops the calling thread's.
void release_logger();

/// CAF's scheduler module, with each turn a job and each timeout a timer of `executor`. `turns` must outlive the jobs.
caf::actor_system::module* make_scheduler(caf::actor_system& system, hal::Executor& executor, Countdown& turns);

}  // namespace jumar::actors
