#pragma once

#include "runtime/plan/events/events.hpp"

namespace jumar {

struct StreamPolicy {
  enum class Kind : uint8_t { Auto, PerEngine, PathCover, CubeVector, Dynamic, Count, ListSchedule, ReusedPaths };
  Kind kind = Kind::Auto;
  int count = 0;  // of streams, for Count and ListSchedule

  /// Reads the option `streams`. Throws ErrorCode::InvalidArgument.
  static StreamPolicy parse(std::string_view text);
  std::string name() const;
  bool is_single() const { return kind == Kind::Count && count == 1; }
};

/// The streams that a plan may use.
int stream_limit(const Target& target);

/// Fills in each task's modelled cost, unless no policy will read it.
void estimate_costs(TaskGraph& graph, const Planning& planning);

/// Gives each task a logical stream, and puts the tasks into launch order. Returns the policy that did so, which under
/// "auto" is the one with the lowest modelled time.
StreamPolicy assign_streams(std::vector<Task>& tasks, const Engines& engines, const CompileOptions& options,
                            const Target& target);

struct Ordering {
  HappensBefore happens_before;
  Synchronisation synchronisation;
};

/// The fewest events that keep every dependency. If the device has fewer than that, it merges streams until they fit.
Ordering order_streams(std::span<Task> tasks, bool notifies, const Target& target);

}  // namespace jumar
