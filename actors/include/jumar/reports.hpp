#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include <jumar/error.hpp>

namespace jumar {

struct DeviceStatus {
  std::string name;  // as SessionOptions::devices takes it
  std::string description;
  bool available = true;
  std::string reason;  // why it is not
  uint64_t memory_bytes = 0;
  // Of a session's device:
  uint64_t used_bytes = 0;
  int loaded_plans = 0;
  int leased_streams = 0;
  int resets = 0;
  // Of another node's:
  std::string node;  // its address
  int requests = 0;  // in flight, from all clients
};

/// Request latencies, in four buckets per doubling.
struct JUMAR_API Histogram {
  std::array<uint64_t, 160> counts{};

  void add(int64_t nanoseconds);
  /// The upper edge of the bucket that holds this fraction of the samples; 0 without samples.
  int64_t quantile_ns(double fraction) const;
};

/// What a graph has done since it was added.
struct GraphCounters {
  uint64_t succeeded = 0;
  uint64_t failed = 0;
  uint64_t cancelled = 0;
  uint64_t timed_out = 0;
  uint64_t refused = 0;  // by a full queue
  uint64_t retried = 0;  // after a device fault
  uint64_t batched = 0;  // requests that ran merged with others
  /// Slices compiled. Binding a plan to new sizes is not a compilation, and neither is reading one from the cache.
  uint64_t compiles = 0;
  uint64_t cache_hits = 0;  // slices read from SessionOptions::cache_dir
  uint64_t guard_misses = 0;
  uint64_t gear_hits = 0;
  uint64_t evictions = 0;
  uint64_t launches = 0;  // of slices
  uint64_t input_bytes = 0;
  uint64_t output_bytes = 0;
  /// What requests have copied between the host's memory and a device's own. Weights are not counted.
  uint64_t bytes_to_device = 0;
  uint64_t bytes_to_host = 0;
  /// Of variables and device tensors that had to be copied before a plan could use them: to its device, into its order
  /// of axes, or to more room.
  uint64_t moved_bytes = 0;
  int queued = 0;
  int in_flight = 0;
  int most_in_flight = 0;
  int most_launches_at_once = 0;
  /// Which guard failed, for the latest misses, oldest first.
  std::vector<std::string> misses;
  Histogram latency;
};

/// One compiled plan of a slice.
struct VariantSummary {
  int slice = 0;                     // 0 takes the graph's inputs
  std::string gear;                  // its batch label, if a gear declared it
  std::vector<std::string> inputs;   // such as "x: float32[batch,3]"
  std::vector<std::string> outputs;  // likewise
  /// Indices of an input and of an output that extends its bytes, as a variable that grows in place has.
  std::vector<std::pair<int, int>> aliases;
  bool is_static = false;  // whether it serves one set of shapes only
  uint64_t hits = 0;
  uint64_t constant_bytes = 0;
  uint64_t working_bytes = 0;  // at the sizes that it was compiled for
  int streams = 0;
  int events = 0;
  std::vector<std::vector<std::string>> stream_nodes;
};

struct GraphSummary {
  bool compiled = false;  // whether the first slice has a plan
  bool loaded = false;    // whether a device holds one
  /// True until the graph is compiled, and while a variable that it reads fits none of its plans.
  bool needs_rebuild = true;
  int instances = 1;
  int slices = 0;  // known so far
  std::vector<VariantSummary> variants;
};

/// Measured time of one task, summed over requests.
struct TaskProfile {
  std::vector<std::string> nodes;
  std::string kernel;
  uint64_t runs = 0;
  double total_us = 0;
};

}  // namespace jumar
