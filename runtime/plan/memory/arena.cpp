#include "runtime/plan/memory/arena.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <queue>
#include <ranges>

namespace jumar {
namespace {

/// For each lifetime, the others that may be live at the same time.
using Conflicts = Adjacency;

/// Exact packing compares pairs of lifetimes. A graph so wide that it needs more than this is stacked in slots.
constexpr int64_t kPairsPerLifetime = 32;
constexpr int64_t kPairsForAnyGraph = 500'000;
/// How many free slots a lifetime tries before it opens another.
constexpr int kSlotTries = 4;

bool ends_before(const Lifetime& first, const Lifetime& second, const HappensBefore& order) {
  return std::ranges::all_of(first.last_uses, [&](int use) {
    return std::ranges::all_of(second.first_writes, [&](int write) { return order(use, write); });
  });
}

/// For each task, the last in launch order that may start before it has ended.
std::vector<int> horizons(const HappensBefore& order, int tasks) {
  std::vector<int> horizon(tasks);
  std::vector<int> open(order.streams(), -1);  // each stream's last task that has no horizon yet
  for (int task = 0; task < tasks; ++task) open[order.stream(task)] = task;
  for (int task = tasks - 1; task >= 0; --task) {
    for (int stream = 0; stream < order.streams(); ++stream) {
      int& last = open[stream];
      while (last > order.latest(task, stream)) {
        horizon[last] = task;
        last = order.latest(last, stream);
      }
    }
  }
  return horizon;
}

/// It is empty if the graph has too many pairs to compare.
std::optional<Conflicts> find_conflicts(std::span<const Lifetime> lifetimes, const HappensBefore& order, int tasks) {
  const std::vector<int> horizon = horizons(order, tasks);
  std::vector<std::pair<int, int>> pairs;
  std::vector<std::pair<int, int>> open;  // lifetimes with their horizons
  int64_t budget = kPairsForAnyGraph + kPairsPerLifetime * std::ssize(lifetimes);
  for (int index = 0; index < std::ssize(lifetimes); ++index) {
    const Lifetime& lifetime = lifetimes[index];
    std::erase_if(open, [&](const auto& earlier) { return earlier.second < lifetime.first_writes.front(); });
    budget -= std::ssize(open);
    if (budget < 0) return std::nullopt;
    for (const int earlier : open | std::views::keys) {
      if (!ends_before(lifetimes[earlier], lifetime, order)) pairs.emplace_back(earlier, index);
    }
    int last = 0;
    for (const int use : lifetime.last_uses) last = std::max(last, horizon[use]);
    open.emplace_back(index, last);
  }
  return Conflicts(lifetimes.size(), [&](auto add) {
    for (const auto& [earlier, later] : pairs) {
      add(earlier, later);
      add(later, earlier);
    }
  });
}

struct Extent {
  int64_t begin = -1;  // -1 until it is placed
  int64_t end = 0;
};

struct Packing {
  std::vector<Extent> extents;
  int64_t bytes = 0;
};

/// The numbers below `count`, sorted by `key`. Ties keep their order.
template <class Key>
std::vector<int> indices_by(int count, Key key) {
  std::vector<std::pair<decltype(key(0)), int>> keyed;
  keyed.reserve(count);
  for (int index = 0; index < count; ++index) keyed.emplace_back(key(index), index);
  std::ranges::sort(keyed);
  const auto indices = keyed | std::views::values;
  return {indices.begin(), indices.end()};
}

/// Puts each lifetime in turn into the lowest gap that holds it.
Packing first_fit(std::span<const int64_t> bytes, const Conflicts& conflicts, const std::vector<int>& turns) {
  Packing packing{std::vector<Extent>(bytes.size())};
  std::vector<Extent> taken;
  for (const int index : turns) {
    taken.clear();
    for (const int other : conflicts[index]) {
      if (packing.extents[other].begin >= 0) taken.push_back(packing.extents[other]);
    }
    std::ranges::sort(taken, {}, &Extent::begin);
    int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin - offset >= bytes[index]) break;
      offset = std::max(offset, end);
    }
    packing.extents[index] = {offset, offset + bytes[index]};
    packing.bytes = std::max(packing.bytes, offset + bytes[index]);
  }
  return packing;
}

/// No one order suits every graph, so it tries several until one is close to `peak`. After each, those lifetimes that
/// ended up on top get their turn first.
Packing best_packing(std::span<const Lifetime> lifetimes, const Conflicts& conflicts, int64_t peak) {
  constexpr int kRounds = 4;
  constexpr int kCloseEnough = 100;  // one part in so many above the peak
  std::vector<int64_t> bytes;
  for (const Lifetime& lifetime : lifetimes) bytes.push_back(lifetime.bytes);
  const auto length = [&](int index) {
    return lifetimes[index].last_uses.back() - lifetimes[index].first_writes.front();
  };
  const std::array<std::function<double(int)>, 3> priorities = {
      [&](int index) { return bytes[index]; }, length,
      [&](int index) { return static_cast<double>(bytes[index]) * length(index); }};
  Packing best{.bytes = std::numeric_limits<int64_t>::max()};
  for (const auto& priority : priorities) {
    std::vector<int> turns = indices_by(conflicts.size(), [&](int index) { return -priority(index); });
    for (int round = 0; round < kRounds; ++round) {
      const Packing latest = first_fit(bytes, conflicts, turns);
      if (latest.bytes < best.bytes) best = latest;
      if (best.bytes <= peak + peak / kCloseEnough) return best;
      std::ranges::stable_partition(turns, [&](int index) { return latest.extents[index].end == latest.bytes; });
    }
  }
  return best;
}

/// Turns offsets, which hold only at these sizes, into the order in which lifetimes lie, which holds at all sizes. An
/// entry leaves out those below it that another already implies.
std::vector<ArenaEntry> entries_of(const Packing& packing, const Conflicts& conflicts) {
  const std::vector<int> upwards =
      indices_by(conflicts.size(), [&](int index) { return packing.extents[index].begin; });
  std::vector<int> entry_of(upwards.size());
  for (int entry = 0; entry < std::ssize(upwards); ++entry) entry_of[upwards[entry]] = entry;

  std::vector<ArenaEntry> entries;
  entries.reserve(upwards.size());
  std::vector<int> implied_for(upwards.size(), -1);
  std::vector<int> below;
  for (int entry = 0; entry < std::ssize(upwards); ++entry) {
    below.clear();
    for (const int other : conflicts[upwards[entry]]) {
      if (entry_of[other] < entry) below.push_back(entry_of[other]);
    }
    std::ranges::sort(below, std::greater());
    entries.push_back({upwards[entry]});
    for (const int lower : below) {
      if (implied_for[lower] != entry) entries.back().above.push_back(lower);
      for (const int lowest : entries[lower].above) implied_for[lowest] = entry;
    }
  }
  return entries;
}

/// Chains lifetimes that follow one another on a stream into slots, and stacks the slots.
std::vector<ArenaEntry> stack_slots(std::span<const Lifetime> lifetimes, const HappensBefore& order) {
  std::vector<std::vector<int>> slots;
  std::vector<int64_t> slot_bytes;
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> busy;  // by last use
  std::vector<std::multimap<int64_t, int>> idle(order.streams());                                   // by bytes
  for (int index = 0; index < std::ssize(lifetimes); ++index) {
    const Lifetime& lifetime = lifetimes[index];
    while (!busy.empty() && busy.top().first < lifetime.first_writes.front()) {
      const auto [last_use, freed] = busy.top();
      busy.pop();
      idle[order.stream(last_use)].emplace(slot_bytes[freed], freed);
    }
    auto& candidates = idle[order.stream(lifetime.first_writes.front())];
    int slot = static_cast<int>(slots.size());
    auto candidate = candidates.lower_bound(lifetime.bytes);
    for (int tries = 0; tries < kSlotTries && candidate != candidates.end(); ++tries, ++candidate) {
      if (!ends_before(lifetimes[slots[candidate->second].back()], lifetime, order)) continue;
      slot = candidates.extract(candidate).mapped();
      break;
    }
    if (slot == std::ssize(slots)) {
      slots.emplace_back();
      slot_bytes.push_back(lifetime.bytes);
    }
    slots[slot].push_back(index);
    busy.emplace(lifetime.last_uses.back(), slot);
  }

  std::vector<ArenaEntry> entries;
  std::vector<int> floor;
  for (const std::vector<int>& slot : slots) {
    ArenaEntry ceiling;
    for (const int lifetime : slot) {
      ceiling.above.push_back(static_cast<int>(entries.size()));
      entries.push_back({lifetime, floor});
    }
    if (slot.size() > 1) entries.push_back(std::move(ceiling));
    floor = {static_cast<int>(entries.size()) - 1};
  }
  return entries;
}

}  // namespace

int64_t peak_of(std::span<const Lifetime> lifetimes, int tasks) {
  std::vector<int64_t> live(tasks + 1);
  for (const Lifetime& lifetime : lifetimes) {
    live[lifetime.first_writes.front()] += lifetime.bytes;
    live[lifetime.last_uses.back() + 1] -= lifetime.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return std::ranges::max(live);
}

std::vector<ArenaEntry> pack_arena(std::span<const Lifetime> lifetimes, const HappensBefore& order, int tasks) {
  if (lifetimes.empty()) return {};
  const std::optional<Conflicts> conflicts = find_conflicts(lifetimes, order, tasks);
  if (!conflicts) return stack_slots(lifetimes, order);
  return entries_of(best_packing(lifetimes, *conflicts, peak_of(lifetimes, tasks)), *conflicts);
}

}  // namespace jumar
