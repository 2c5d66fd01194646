#pragma once

#include <string>
#include <vector>

#include "messages/plan/plan.hpp"

namespace jumar {

/// What the planner decided that the plan itself does not show. runtime/explain.hpp derives the rest on demand.
struct PlanReport {
  /// One for each kernel and copy, in the plan's order.
  struct Task {
    int engine = 0;  // in `engines`
    int partition = -1;
    int logical_stream = 0;
    std::vector<int> reads;         // tasks whose results it takes
    std::vector<int> after;         // those, and the sources of its control edges
    std::vector<int> body_engines;  // of the commands of a Loop's body
  };
  struct Fallback {
    std::vector<int> origins;
    std::string reason;
    std::string primitive;
  };
  struct DeclinedFusion {
    std::vector<int> producer;  // origins
    std::vector<int> consumer;
    std::string reason;
  };

  std::vector<std::string> engines;
  std::vector<std::string> composites;  // of each engine; empty for none
  std::vector<Task> tasks;
  std::vector<Fallback> fallbacks;  // to the host
  std::vector<DeclinedFusion> declined_fusions;
  std::string policy;  // that gave the streams
  std::string batch_label;
  std::vector<int64_t> hints;  // the symbols' values when it was compiled
};

}  // namespace jumar
