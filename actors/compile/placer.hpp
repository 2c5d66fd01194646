#pragma once

#include "actors/core/actor.hpp"

namespace jumar::actors {

/// Answers Place from the support answers that it remembers, and spreads new questions over the compile workers.
std::unique_ptr<Actor> make_placer();

}  // namespace jumar::actors
