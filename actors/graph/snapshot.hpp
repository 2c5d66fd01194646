#pragma once

#include <jumar/reports.hpp>

#include "actors/device/device_table.hpp"

namespace jumar::actors {

/// The payload of Inspected. The host's thread makes its reports from it.
struct GraphSnapshot {
  struct Plan {
    Visited visited;  // at the sizes that it was compiled for
    int slice = 0;
    bool is_root = false;
    bool loaded = false;
    uint64_t hits = 0;
    Values example;
    Boundary asked;
  };

  GraphCounters counters;
  int instances = 1;
  int slices = 0;
  int credits_taken = 0;
  std::vector<Plan> plans;
  DeviceTable devices;
  DefinitionPtr definition;
};

}  // namespace jumar::actors
