#pragma once

#include "actors/core/actor.hpp"

namespace jumar::actors {

struct CompileContext;

/// Takes one CompileSlice at a time from `session`, and any number of CheckSupport meanwhile.
std::unique_ptr<Actor> make_compile_worker(Address session, Address placer, std::shared_ptr<CompileContext> shared);

}  // namespace jumar::actors
