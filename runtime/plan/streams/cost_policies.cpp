#include <algorithm>
#include <queue>

#include "runtime/plan/events/events.hpp"
#include "runtime/plan/streams/policies.hpp"

// The policies that go by the graph's shape and its tasks' durations.

namespace jumar {
namespace {

constexpr int kNone = -1;

/// A maximum matching of tasks to their predecessors, by Pothen and Fan's rounds of disjoint depth-first searches.
class Matching {
 public:
  explicit Matching(std::span<const Task> tasks)
      : tasks_(tasks), previous_(tasks.size(), kNone), next_(tasks.size(), kNone), seen_(tasks.size()) {
    // Graphs need a few rounds. The limit keeps a contrived one linear, at the price of a few more paths.
    constexpr int kMaxRounds = 32;
    bool grew = true;
    for (round_ = 1; grew && round_ <= kMaxRounds; ++round_) {
      grew = false;
      for (int task = 0; task < std::ssize(tasks); ++task) {
        if (previous_[task] == kNone && augment(task)) grew = true;
      }
    }
  }

  int previous(int task) const { return previous_[task]; }

 private:
  /// Looks for a predecessor for `start`, if need be by giving other tasks other predecessors. Returns whether it found
  /// one.
  bool augment(int start) {
    std::vector<std::pair<int, size_t>> path = {{start, 0}};  // tasks, and how many predecessors each has tried
    while (!path.empty()) {
      auto& [task, tried] = path.back();
      const Ids& after = tasks_[task].after;
      const auto is_free = [&](int before) { return next_[before] == kNone; };
      const auto free = tried == 0 ? std::find_if(after.rbegin(), after.rend(), is_free) : after.rend();
      if (free != after.rend()) {
        for (int before = *free; !path.empty(); path.pop_back()) {
          next_[before] = path.back().first;
          std::swap(before, previous_[path.back().first]);
        }
        return true;
      }
      if (tried == after.size()) {
        path.pop_back();
        continue;
      }
      const int before = after[tried++];
      if (seen_[before] == round_) continue;
      seen_[before] = round_;
      path.emplace_back(next_[before], 0);
    }
    return false;
  }

  std::span<const Task> tasks_;
  std::vector<int> previous_;
  std::vector<int> next_;
  std::vector<int> seen_;  // the last round that visited each task
  int round_ = 0;
};

}  // namespace

std::vector<int> cover_with_paths(std::span<const Task> tasks) {
  const Matching matching(tasks);
  std::vector<int> path_of;
  int paths = 0;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    const int previous = matching.previous(task);
    if (previous == kNone) {
      path_of.push_back(paths++);
    } else {
      path_of.push_back(path_of[previous]);
    }
  }
  return path_of;
}

Streams merge_paths(std::span<const Task> tasks, std::span<const int> path_of, int limit) {
  struct Path {
    double start = 0;
    double duration = 0;
  };
  std::vector<Path> paths;
  std::vector<double> ends;
  for (size_t task = 0; task < tasks.size(); ++task) {
    double start = 0;
    for (const int before : tasks[task].after) start = std::max(start, ends[before]);
    ends.push_back(start + tasks[task].cost->us);
    if (path_of[task] == std::ssize(paths)) paths.push_back({start});
    paths[path_of[task]].duration = ends.back() - paths[path_of[task]].start;
  }
  std::vector<double> free_at;
  std::vector<int> stream_of_path;
  for (const Path& path : paths) {
    auto soonest = std::ranges::min_element(free_at);
    if (std::ssize(free_at) < limit) soonest = free_at.emplace(free_at.end());
    *soonest = std::max(*soonest, path.start) + path.duration;
    stream_of_path.push_back(static_cast<int>(soonest - free_at.begin()));
  }
  Streams streams;
  for (const int path : path_of) streams.push_back(stream_of_path[path]);
  return streams;
}

Streams reuse_ended_streams(std::span<const Task> tasks) {
  const HappensBefore order(tasks);
  std::vector<int> last_of_old(order.streams());
  for (int task = 0; task < std::ssize(tasks); ++task) last_of_old[order.stream(task)] = task;
  std::vector<int> new_of_old(order.streams(), kNone);
  std::vector<int> last_of_new;
  Streams streams;
  for (int task = 0; task < std::ssize(tasks); ++task) {
    int& stream = new_of_old[order.stream(task)];
    if (stream == kNone) {
      const auto ended = std::ranges::find_if(last_of_new, [&](int last) { return order(last, task); });
      stream = static_cast<int>(ended - last_of_new.begin());
      if (ended == last_of_new.end()) last_of_new.emplace_back();
      last_of_new[stream] = last_of_old[order.stream(task)];
    }
    streams.push_back(stream);
  }
  return streams;
}

ListSchedule list_schedule(std::span<const Task> tasks, int limit, double event_us) {
  const int count = static_cast<int>(tasks.size());
  const Adjacency successors = successors_of(tasks);
  std::vector<double> remaining(count);
  std::vector<size_t> waiting(count);
  std::priority_queue<std::pair<double, int>> ready;  // with negated ids, so that ties keep the graph's order
  for (int task = count - 1; task >= 0; --task) {
    for (const int next : successors[task]) remaining[task] = std::max(remaining[task], remaining[next]);
    remaining[task] += tasks[task].cost->us;
    waiting[task] = tasks[task].after.size();
    if (waiting[task] == 0) ready.emplace(remaining[task], -task);
  }

  ListSchedule schedule{Streams(count)};
  std::vector<double> ends(count);
  std::vector<double> free_at(limit);
  while (!ready.empty()) {
    const int task = -ready.top().second;
    ready.pop();
    std::tuple<double, int, int> best = {std::numeric_limits<double>::infinity(), 0, 0};  // start, events, stream
    for (int stream = 0; stream < limit; ++stream) {
      double start = free_at[stream];
      int events = 0;
      for (const int before : tasks[task].after) {
        const bool crosses = schedule.streams[before] != stream;
        start = std::max(start, ends[before] + (crosses ? event_us : 0));
        if (crosses) ++events;
      }
      best = std::min(best, {start, events, stream});
    }
    const auto [start, events, stream] = best;
    schedule.streams[task] = stream;
    schedule.order.push_back(task);
    ends[task] = start + tasks[task].cost->us;
    free_at[stream] = ends[task];
    for (const int next : successors[task]) {
      if (--waiting[next] == 0) ready.emplace(remaining[next], -next);
    }
  }
  return schedule;
}

}  // namespace jumar
