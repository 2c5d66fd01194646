#pragma once

#include <caf/actor_system.hpp>

#include "actors/core/countdown.hpp"

namespace jumar::actors {

/// CAF's scheduler module, with each turn a job and each timeout a timer of `executor`. `turns` must outlive the jobs.
caf::actor_system::module* make_scheduler(caf::actor_system& system, hal::Executor& executor, Countdown& turns);

}  // namespace jumar::actors
