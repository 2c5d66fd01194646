#pragma once

#include "hal/device/profile.hpp"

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

/// All that the model reads of a command.
struct TimedCommand {
  Command::Kind kind = Command::Kind::Kernel;  // Kernel stands for a copy too
  int stream = 0;
  int event = -1;
  const Cost* cost = nullptr;  // of a kernel
};

Timeline model_timeline(const Profile& profile, std::span<const TimedCommand> commands, bool eager = false);

/// Whether `copy` takes one of the request's inputs to the device, or one of its outputs from there.
bool is_host_copy(const Plan& plan, const Command& copy);
Cost copy_cost(const Profile& profile, const Plan& plan, const Command& copy, std::span<const int64_t> symbols);

}  // namespace jumar::hal
