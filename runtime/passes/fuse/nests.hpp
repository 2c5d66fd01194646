#pragma once

#include <functional>

#include "messages/plan/tile_program.hpp"

// Joins loop nests. Here an access's operand is a value of the graph, so a Load names the Store that it follows.

namespace jumar::fusion {

using Nests = std::vector<LoopNest>;

/// Nests, or why there are none.
struct Joined {
  Nests nests;
  const char* obstacle = nullptr;
};

/// The most schedule groups in one kernel.
constexpr size_t kMaxNests = 128;

/// `consumer`, computing what it loaded from `producer`. It also stores those of the producer's operands that `keeps`.
Joined inline_producer(const Nests& producer, const Nests& consumer, const std::function<bool(int operand)>& keeps);

/// Two nests that each load all of `operand`, as one.
Joined join_siblings(const LoopNest& first, const LoopNest& second, int operand);

/// Joins the nests that have equal axes and a Load in common.
Nests join_alike(Nests nests);

/// Without repeated or unused instructions, as schedule groups.
Nests tidy(LoopNest nest);

}  // namespace jumar::fusion
