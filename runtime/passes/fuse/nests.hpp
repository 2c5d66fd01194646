#pragma once

#include <functional>

#include "messages/plan/tile_program.hpp"

// Joins loop nests. Here an access's operand is a value of the graph, so a Load names the Store that it follows.

namespace jumar::fusion {

using Nests = std::vector<LoopNest>;

/// The nests that a join made, or the reason why it was not possible.
struct Joined {
  Nests nests;
  const char* obstacle = nullptr;
};

/// The most schedule groups in one kernel.
constexpr size_t kMaxNests = 128;

/// Makes `consumer` compute the values that it loaded from `producer`. The result still stores those of the producer's
/// operands for which `keeps` returns true.
Joined inline_producer(const Nests& producer, const Nests& consumer, const std::function<bool(int operand)>& keeps);

/// Joins two nests that each load all of `operand`.
Joined join_siblings(const LoopNest& first, const LoopNest& second, int operand);

/// Joins the nests that have equal axes and a Load in common.
Nests join_alike(Nests nests);

/// Removes repeated and unused instructions, and splits what remains into schedule groups.
Nests tidy(LoopNest nest);

}  // namespace jumar::fusion
