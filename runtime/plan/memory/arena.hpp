#pragma once

#include "runtime/plan/events/events.hpp"

namespace jumar {

/// Bytes that must stay untouched from their first write to their last use.
struct Lifetime {
  int64_t bytes = 0;
  Ids first_writes;  // the first on each stream, ascending
  Ids last_uses;     // the last on each stream, ascending
};

/// One entry of an arena, which starts past the ends of the earlier entries that it is `above`.
struct ArenaEntry {
  int lifetime = -1;  // -1 for an empty entry, which only stands for those below it
  std::vector<int> above;
};

/// The most bytes that are live at once in launch order. No packing is smaller.
int64_t peak_of(std::span<const Lifetime> lifetimes, int tasks);

/// Packs `lifetimes`, which are sorted by their first write. Of any two that `order` leaves unordered, one is above the
/// other, directly or not, so they stay apart whatever their sizes become.
std::vector<ArenaEntry> pack_arena(std::span<const Lifetime> lifetimes, const HappensBefore& order, int tasks);

}  // namespace jumar
