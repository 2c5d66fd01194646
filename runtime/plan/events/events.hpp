#pragma once

#include "hal/device/timeline.hpp"
#include "runtime/plan/tasks.hpp"

namespace jumar {

/// A record after one task, and a wait for it before another on a different stream.
struct EventEdge {
  int from = 0;
  int to = 0;
  int id = -1;

  bool operator==(const EventEdge&) const = default;
};

/// The order that streams and dependencies put tasks in.
class HappensBefore {
 public:
  explicit HappensBefore(std::span<const Task> tasks);

  int streams() const { return streams_; }
  int stream(int task) const { return stream_[task]; }
  /// The last task of `stream` that ends before `task` starts, or -1.
  int latest(int task, int stream) const;
  /// Whether task `first` is sure to end before task `second` starts.
  bool operator()(int first, int second) const { return first <= latest(second, stream_[first]); }
  /// The dependencies between streams that no other path implies, by ascending `to`.
  const std::vector<EventEdge>& events() const { return events_; }

 private:
  int streams_ = 1;
  std::vector<int> stream_;
  std::vector<int> previous_;  // the task before each one on its stream
  std::vector<size_t> clock_;  // where each task's clock starts in clocks_
  std::vector<int> clocks_;    // a clock holds, for each stream, the last task that is known to have ended
  std::vector<EventEdge> events_;
};

/// Streams and events as the device sees them.
struct Synchronisation {
  std::vector<int> stream_of;     // each task's physical stream
  std::vector<EventEdge> events;  // by ascending `to`
  int streams = 1;
  int ids = 0;
};

struct QueueLimits {
  int depth = 0;    // commands per stream; 0 for no limit
  int streams = 0;  // no stream is split once there are this many
};

/// Continues each stream whose queue is full on a new one, and numbers the events densely from 0. Waits for one task
/// share its record, unless they are `notifies`. An id is recorded again only after its earlier waits have passed.
Synchronisation synchronise(std::span<const Task> tasks, const HappensBefore& order, QueueLimits limits, bool notifies);

/// The tasks in order on their physical streams, with records and waits.
std::vector<hal::TimedCommand> commands_of(std::span<const Task> tasks, const Synchronisation& synchronisation);

}  // namespace jumar
