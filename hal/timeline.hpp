#pragma once

#include "hal/profile.hpp"

namespace jumar::hal {

struct TimelineOptions {
  bool eager = false;        // the host enqueues each task, where otherwise a captured plan is replayed
  bool host_copies = false;  // whether copies of the request's inputs and outputs take time
};

struct Timeline {
  struct Span {
    double start_us = 0;
    double end_us = 0;
  };
  std::vector<Span> commands;
  double total_us = 0;
};

/// One request's modelled times. Streams run at once and share cores and bandwidth. It reads the plan's kernels and
/// commands, and of its buffers only `home` and `side`, so a plan need not have its memory planned.
Timeline model_timeline(const Profile& profile, const Plan& plan, std::span<const int64_t> symbols,
                        TimelineOptions options = {});

/// The same, from a cost for each command; of a command it reads only the kind, the stream and the event.
Timeline model_timeline(const Profile& profile, std::span<const Command> commands, std::span<const Cost> costs,
                        bool eager = false);

}  // namespace jumar::hal
