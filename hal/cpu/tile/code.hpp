#pragma once

#include <vector>

#include "hal/cpu/tile/step.hpp"
#include "hal/cpu/tile/tiling.hpp"

namespace jumar::hal::cpu {

/// A slot whose address moves through an operand as the tiles advance.
struct Cursor {
  enum class Base : uint8_t { Input, Output, Zero };
  Base base = Base::Zero;
  int operand = 0;
  int64_t offset = 0;
};

/// A slot whose address is the same for every tile.
struct Register {
  enum class Home : uint8_t {
    Frame,    // this thread's scratch
    Partner,  // the scratch of the thread whose totals are being merged
    Pool,     // Code::literals
  };
  Home home = Home::Frame;
  int64_t offset = 0;
};

/// One pass over the reduced axes. If one tile covers those axes, all steps are in `before` of a single pass.
struct Pass {
  std::vector<Step> before;  // once
  std::vector<Step> during;  // for each tile of the reduced axes
  std::vector<Step> merge;   // adds a partner's totals to this frame's
};

/// A nest translated for one tiling. Its slots are the cursors, then the registers.
struct Code {
  std::vector<Cursor> cursors;
  std::vector<int64_t> strides;  // [axis][cursor]
  std::vector<Register> registers;
  std::vector<uint64_t> literals;
  std::vector<std::vector<Link>> chains;  // Steps point into these, so Code may be moved but not copied.
  std::vector<Step> prologue;             // what is the same in every tile
  std::vector<Pass> passes;               // the last has no `during`
  int64_t lasting_bytes = 0;              // a frame starts with the registers that outlive a list of steps
  int64_t frame_bytes = 0;
};

Code translate(const LoopNest& nest, const Tiling& tiling);

}  // namespace jumar::hal::cpu
