#pragma once

#include <optional>

#include "messages/plan/tile_program.hpp"

// Finds which axes of two nests are the same. Every step is an identity of algebra, so it holds at all sizes.

namespace jumar::fusion {

/// For each axis of one nest, the equal axis of another, or -1.
using AxisMap = std::vector<int>;

struct Alignment {
  AxisMap box_to_whole;
  bool cropped = false;
};

/// `whole`'s instruction `whole_access` walks a run of an operand once, and `box`'s `box_access` walks some of it.
/// Splits the axes of both until they correspond, and crops `whole` to the box. It never crops a reduced axis.
/// On failure the nests still mean what they did.
std::optional<Alignment> align(LoopNest& whole, int whole_access, LoopNest& box, int box_access);

/// Extends `map` to the reduced axes of `producer` that it lacks. They become the axes along which `consumer`
/// broadcasts the result, or else new ones. Fails where those differ in size.
bool match_reduced_axes(LoopNest& producer, LoopNest& consumer, AxisMap& map);

AxisMap inverse(const AxisMap& map, size_t size);

}  // namespace jumar::fusion
