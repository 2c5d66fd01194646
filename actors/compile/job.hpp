#pragma once

#include <stop_token>

#include "actors/compile/plan_cache.hpp"
#include "actors/device/device_table.hpp"
#include "actors/graph/definition.hpp"

namespace jumar::actors {

/// What the compile workers of a session share. Each part is thread-safe.
struct CompileContext {
  DeviceTable devices;
  ConstantStore constants;
  std::optional<PlanCache> cache;
};

/// The payload of CompileSlice. It has its own copy of the inputs, because the request that needs it may end first.
struct CompileJob {
  Address graph;
  DefinitionPtr definition;
  Region region;
  Values inputs;
  Boundary boundary;
  std::stop_token graph_stopped;
};

}  // namespace jumar::actors
