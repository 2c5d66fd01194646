#pragma once

#include <atomic>

#include "actors/core/message.hpp"
#include "actors/device/device_table.hpp"
#include "actors/graph/definition.hpp"
#include "runtime/compile.hpp"

namespace jumar::actors {

/// The cargo of CompileSlice. It owns its inputs, since the request that missed may end first.
struct CompileJob {
  uint64_t id = 0;
  int slice = 0;
  Address graph;
  std::shared_ptr<const GraphDefinition> definition;
  Region region;
  std::vector<Value> inputs;
  std::optional<Gear> gear;
  std::shared_ptr<DeviceSlot> device;
  int max_streams = 0;
  Boundary boundary;
  bool is_root = false;
  bool fresh = false;                   // the cache may hold the very plan that the device refused
  std::atomic<bool> abandoned = false;  // its graph has stopped
};

/// The cargo of Place and Placed: one attempt at a job, half done.
struct Draft {
  std::shared_ptr<CompileJob> job;
  CompileOptions options;
  Target target;
  Digest cache_key;
  std::optional<PreparedSlice> prepared;
  std::vector<SupportQuestion> questions;
  SupportAnswers answers;
};

/// The cargo of CheckSupport and SupportChecked.
struct SupportChecks {
  std::shared_ptr<DeviceSlot> device;
  std::vector<SupportQuestion> questions;
  SupportAnswers answers;
};

}  // namespace jumar::actors
