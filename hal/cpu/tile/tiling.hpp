#pragma once

#include "hal/cpu/tile/step.hpp"
#include "messages/plan/tile_program.hpp"

namespace jumar::hal::cpu {

/// How a bound nest is cut. Two of its axes span a tile, and the others step from one tile to the next.
struct Tiling {
  int row_axis = 0;
  int column_axis = 0;  // the one that vectors lie along
  Extent tile;
  int64_t pitch = 1;        // elements from one row of a register to the next
  bool whole_rows = false;  // every tile has all of the column axis
  bool transposes = false;

  /// How far a tile reaches along an axis of the nest.
  int64_t step_along(int axis) const {
    if (axis == row_axis) return tile.rows;
    return axis == column_axis ? tile.columns : 1;
  }
};

/// `nest` has two axes or more. With `shares_cache`, other groups work on the same cache lines in turn, so a tile
/// should not fill the cache.
Tiling choose_tiling(const LoopNest& nest, bool shares_cache);

/// A rough time on one core, for deciding how many threads are worth waking.
double estimate_nanoseconds(const LoopNest& nest);

/// For each instruction, how many passes over the reduced axes must end before it can run.
std::vector<int> passes_before(const LoopNest& nest);

}  // namespace jumar::hal::cpu
