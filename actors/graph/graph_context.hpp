#pragma once

#include "actors/core/context.hpp"
#include "actors/graph/slice_table.hpp"

namespace jumar::actors {

/// What the parts of one graph actor have in common.
struct GraphContext {
  const Actor& actor;
  uint64_t number = 0;
  DefinitionPtr definition;
  Address session;
  Address node;  // null unless the graph's requests run on the cluster
  std::vector<DeviceClient> devices;
  SliceTable slices;
  int instances = 1;
  GraphCounters counters;

  const GraphOptions& options() const { return definition->options(); }
  hal::Executor& executor() const { return actor.context().executor(); }
  uint64_t next_id() const { return actor.context().next_id(); }
  void log(LogLevel level, const std::string& text) const {
    actor.context().log(level, "graph '" + definition->id() + "': " + text);
  }
};

}  // namespace jumar::actors
