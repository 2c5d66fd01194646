#pragma once

#include "messages/plan/tile_program.hpp"

// Sets of a nest's axes, with axis 0 in the lowest bit.

namespace jumar {

inline uint64_t reduced_axes(const LoopNest& nest) {
  uint64_t reduced = 0;
  for (size_t axis = 0; axis < nest.axes.size(); ++axis) reduced |= uint64_t{nest.axes[axis].reduced} << axis;
  return reduced;
}

/// For each instruction, the axes along which what it reads or writes varies.
inline std::vector<uint64_t> axes_walked(const LoopNest& nest) {
  const uint64_t reduced = reduced_axes(nest);
  std::vector<uint64_t> walked;
  walked.reserve(nest.instructions.size());
  for (const Instruction& instruction : nest.instructions) {
    uint64_t axes = 0;
    const Shape& strides = instruction.access.strides;
    for (size_t axis = 0; axis < strides.size(); ++axis) axes |= uint64_t{strides[axis] != 0} << axis;
    for (const int argument : instruction.arguments) {
      axes |= nest.instructions[argument].as<Instruction::Fold>() ? walked[argument] & ~reduced : walked[argument];
    }
    walked.push_back(axes);
  }
  return walked;
}

}  // namespace jumar
