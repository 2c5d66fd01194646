#pragma once

#include "hal/cpu/kernel.hpp"
#include "hal/cpu/tile/code.hpp"

namespace jumar::hal::cpu {

/// One bound nest, ready to run tile by tile. A frame is one thread's scratch, of frame_bytes() and aligned to 64.
class Schedule {
 public:
  Schedule(const LoopNest& nest, const Tiling& tiling);

  size_t frame_bytes() const { return frame_bytes_; }
  /// How many tiles cover the axes that are not reduced. They are independent of each other.
  int64_t tiles() const { return tiles_; }
  /// How many tiles each pass over the reduced axes takes.
  int64_t reduced_tiles() const { return reduced_tiles_; }
  std::string describe() const;

  /// Runs tiles [first, last).
  void run(const Call& call, int64_t first, int64_t last, std::byte* frame) const;
  /// Runs all tiles, with each pass over the reduced axes cut into `parts` that each have a frame of
  /// the call's scratch.
  void run_split(const Call& call, int parts) const;

 private:
  struct Loop {
    int axis = 0;
    int64_t size = 0;
    int64_t step = 1;
    int64_t count = 0;
  };
  class Walker;

  Tiling tiling_;
  Code code_;
  std::vector<Loop> kept_;  // outermost first
  std::vector<Loop> reduced_;
  int64_t tiles_ = 1;
  int64_t reduced_tiles_ = 1;
  Extent sizes_;  // of the row and column axes
  size_t frame_bytes_ = 0;
};

}  // namespace jumar::hal::cpu
