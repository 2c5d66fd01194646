#pragma once

#include "messages/plan/op.hpp"

namespace jumar::hal::cpu {

/// The sizes after [N, C].
Dims spatial_dims(const Dims& shape);

/// Where the taps of a sliding window meet one image plane, as runs along the last axis that hold no padding.
class WindowRuns {
 public:
  /// `positions` counts the window's places along each axis.
  WindowRuns(const Dims& image, const Dims& positions, const Dims& kernel, const Window& window);

  /// How far apart a run's elements are in the image.
  int64_t step() const { return step_; }

  /// Calls `body(tap, position, element, count)`, all as flat indices. Each position meets its taps in order.
  template <class Body>
  void for_each(const Body& body) const {
    for (const Run& row : rows_) {
      for (const Run& run : runs_) {
        body(row.tap + run.tap, row.position + run.position, row.element + run.element, run.count);
      }
    }
  }

 private:
  struct Run {
    int64_t tap = 0;
    int64_t position = 0;
    int64_t element = 0;
    int64_t count = 1;
  };

  std::vector<Run> rows_;  // over all axes but the last
  std::vector<Run> runs_;  // over the last
  int64_t step_ = 1;
};

}  // namespace jumar::hal::cpu
