#include "runtime/plan/events/events.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace jumar {
namespace {

/// A part of a split stream keeps room to wait for the part before it, and to signal the next.
constexpr int kJoinCommands = 2;

/// For each task, the indices of the events that it sends.
Adjacency sent_by(size_t tasks, std::span<const EventEdge> events) {
  return {tasks, [&](auto add) {
            for (int event = 0; event < std::ssize(events); ++event) add(events[event].from, event);
          }};
}

/// Moves the rest of a stream to a new one whenever its commands would overfill the device's queue.
Synchronisation split_full_queues(std::span<const Task> tasks, const HappensBefore& order, QueueLimits limits,
                                  bool notifies) {
  std::vector<int> records(tasks.size());
  for (const EventEdge& event : order.events()) records[event.from] = notifies ? records[event.from] + 1 : 1;

  Synchronisation result{.streams = order.streams()};
  result.stream_of.reserve(tasks.size());
  result.events.reserve(order.events().size());
  std::vector<int> physical(order.streams());
  std::iota(physical.begin(), physical.end(), 0);
  std::vector<int> queued(order.streams());
  auto next = order.events().begin();
  for (int task = 0; task < std::ssize(tasks); ++task) {
    const auto last = std::find_if(next, order.events().end(), [&](const EventEdge& e) { return e.to != task; });
    const std::span<const EventEdge> waits(next, last);
    next = last;
    result.events.insert(result.events.end(), waits.begin(), waits.end());

    const int stream = order.stream(task);
    const int commands = tasks[task].cost->tasks + static_cast<int>(waits.size()) + records[task];
    const bool full =
        limits.depth > 0 && queued[stream] > 0 && queued[stream] + commands + kJoinCommands > limits.depth;
    if (full && result.streams < limits.streams) {
      physical[stream] = result.streams++;
      queued[stream] = 0;
      const int previous = order.latest(task, stream);
      if (std::ranges::none_of(waits, [&](const EventEdge& wait) { return order(previous, wait.from); })) {
        result.events.push_back({previous, task});
      }
    }
    queued[stream] += commands;
    result.stream_of.push_back(physical[stream]);
  }
  return result;
}

/// Hands out event ids in the order of their records, and uses an id again once all its waits have passed.
class EventIds {
 public:
  explicit EventIds(const HappensBefore& order) : order_(order), retired_(order.streams()) {}

  int count() const { return static_cast<int>(waiters_.size()); }

  int take(int sender, Ids waiters) {
    const int id = free_id(sender);
    auto& retired = retired_[order_.stream(waiters.back())];
    retired.emplace(waiters.back(), id);
    waiters_[id] = std::move(waiters);
    return id;
  }

 private:
  /// An id whose waiters have all run before `sender` ends, or else a new one.
  int free_id(int sender) {
    const auto passed = [&](int waiter) { return waiter == sender || order_(waiter, sender); };
    for (auto& retired : retired_) {
      if (retired.empty() || !std::ranges::all_of(waiters_[retired.begin()->second], passed)) continue;
      const int id = retired.begin()->second;
      retired.erase(retired.begin());
      return id;
    }
    waiters_.emplace_back();
    return count() - 1;
  }

  const HappensBefore& order_;
  std::vector<Ids> waiters_;                      // of each id's latest record
  std::vector<std::multimap<int, int>> retired_;  // for each stream, ids by their last waiter
};

}  // namespace

HappensBefore::HappensBefore(std::span<const Task> tasks) {
  stream_.reserve(tasks.size());
  previous_.reserve(tasks.size());
  clock_.reserve(tasks.size());
  for (const Task& task : tasks) {
    stream_.push_back(task.stream);
    streams_ = std::max(streams_, task.stream + 1);
  }
  clocks_.assign(streams_, -1);
  std::vector<int> last(streams_, -1);
  for (int task = 0; task < std::ssize(tasks); ++task) {
    const int previous = std::exchange(last[stream_[task]], task);
    const size_t inherited = previous < 0 ? 0 : clock_[previous];
    previous_.push_back(previous);
    clock_.push_back(inherited);
    // Only a later task can imply an earlier one, so taking the latest first leaves no redundant event.
    for (const int before : tasks[task].after | std::views::reverse) {
      if ((*this)(before, task)) continue;
      events_.push_back({before, task});
      // A task shares the clock of the task before it until it waits for something.
      if (clock_[task] == inherited) {
        clock_[task] = clocks_.size();
        clocks_.resize(clocks_.size() + streams_);
        std::copy_n(&clocks_[inherited], streams_, &clocks_[clock_[task]]);
      }
      int* clock = &clocks_[clock_[task]];
      for (int other = 0; other < streams_; ++other) clock[other] = std::max(clock[other], latest(before, other));
      clock[stream_[before]] = before;
    }
  }
}

int HappensBefore::latest(int task, int stream) const {
  return stream == stream_[task] ? previous_[task] : clocks_[clock_[task] + stream];
}

Synchronisation synchronise(std::span<const Task> tasks, const HappensBefore& order, QueueLimits limits,
                            bool notifies) {
  Synchronisation result = split_full_queues(tasks, order, limits, notifies);
  const Adjacency sent = sent_by(tasks.size(), result.events);
  EventIds ids(order);
  for (int task = 0; task < std::ssize(tasks); ++task) {
    const size_t per_record = notifies ? 1 : sent[task].size();
    for (size_t first = 0; first < sent[task].size(); first += per_record) {
      const auto events = sent[task].subspan(first, per_record);
      Ids waiters;
      for (const int event : events) waiters.push_back(result.events[event].to);
      const int id = ids.take(task, std::move(waiters));
      for (const int event : events) result.events[event].id = id;
    }
  }
  result.ids = ids.count();
  return result;
}

std::vector<hal::TimedCommand> commands_of(std::span<const Task> tasks, const Synchronisation& synchronisation) {
  const std::vector<EventEdge>& events = synchronisation.events;
  const Adjacency sent = sent_by(tasks.size(), events);
  std::vector<hal::TimedCommand> commands;
  commands.reserve(tasks.size() + 2 * events.size());
  auto wait = events.begin();
  for (int task = 0; task < std::ssize(tasks); ++task) {
    const int stream = synchronisation.stream_of[task];
    for (; wait != events.end() && wait->to == task; ++wait) {
      commands.push_back({.kind = Command::Kind::Wait, .stream = stream, .event = wait->id});
    }
    commands.push_back({.stream = stream, .cost = tasks[task].cost});
    for (const int event : sent[task]) {
      if (commands.back().event == events[event].id) continue;
      commands.push_back({.kind = Command::Kind::Record, .stream = stream, .event = events[event].id});
    }
  }
  return commands;
}

}  // namespace jumar
