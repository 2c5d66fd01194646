#pragma once

#include "actors/compile/plan_cache.hpp"
#include "actors/core/actor.hpp"

namespace jumar::actors {

/// What the compile workers of a session share.
struct Workshop {
  ConstantStore constants;
  std::optional<PlanCache> cache;
};

/// Takes one CompileSlice at a time from `session`, and any number of support checks meanwhile.
std::unique_ptr<Actor> make_compile_worker(Address session, Address placer, std::shared_ptr<Workshop> workshop);

}  // namespace jumar::actors
