#pragma once

#include "messages/plan/plan.hpp"

namespace jumar {

/// How a finished plan uses memory at given sizes. Tasks are its kernels and copies, counted in launch order.
struct MemoryTrace {
  struct Buffer {
    int64_t bytes = 0;
    int first = -1;  // the first task to use it
    int last = -1;   // the last task to use it
  };

  int64_t constant_bytes = 0;
  int64_t arena_bytes = 0;      // of both sides, without the kernels' scratch
  int64_t peak_live_bytes = 0;  // the sum of both sides' peaks; no arena can be smaller
  std::vector<Buffer> buffers;
  /// For each task, the earlier ones that last used the bytes that it writes, ascending.
  std::vector<std::vector<int>> reuses_after;
};

MemoryTrace trace_memory(const Plan& plan, std::span<const int64_t> symbols);

}  // namespace jumar
