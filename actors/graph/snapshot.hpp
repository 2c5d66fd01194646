#pragma once

#include <jumar/reports.hpp>

#include "actors/device/device_table.hpp"
#include "actors/graph/request_state.hpp"

namespace jumar::actors {

/// A graph actor's answer to Inspect. The host's thread makes the reports from it.
struct GraphSnapshot {
  struct Plan {
    Visited visited;  // at the sizes that it was compiled for
    int slice = 0;
    bool is_root = false;
    bool loaded = false;
    uint64_t hits = 0;
    std::vector<Value> example;
    Boundary asked;
  };

  GraphCounters counters;
  int instances = 1;
  int slices = 0;
  int credits_taken = 0;
  std::vector<Plan> plans;
  DeviceTable devices;
  std::shared_ptr<const GraphDefinition> definition;
};

}  // namespace jumar::actors
