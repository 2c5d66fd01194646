#pragma once

#include <optional>

#include "messages/plan/tile_program.hpp"

// Finds which axes of two nests are the same. Every step is an identity of algebra, so it holds at all sizes.

namespace jumar::fusion {

/// For each axis of one nest, the equal axis of another, or -1.
using AxisMap = std::vector<int>;

struct Alignment {
  AxisMap box_to_whole;
  bool cropped = false;  // `whole` was cut down to the part that the box walks
};

/// Lines up two nests that access one operand. Instruction `whole_access` of `whole` walks the operand's elements once,
/// and instruction `box_access` of `box` walks a rectangular part of them. It splits the axes of both nests until they
/// correspond, and crops `whole` to that part, but never along a reduced axis. If it fails, both nests still compute
/// what they did.
std::optional<Alignment> align(LoopNest& whole, int whole_access, LoopNest& box, int box_access);

/// Extends `map` to the reduced axes of `producer` that it lacks. They become the axes along which `consumer`
/// broadcasts the result, or else new ones. Fails where those differ in size.
bool match_reduced_axes(LoopNest& producer, LoopNest& consumer, AxisMap& map);

/// The same pairs of axes, seen from the other nest, which has `size` axes.
AxisMap inverse(const AxisMap& map, size_t size);

}  // namespace jumar::fusion
