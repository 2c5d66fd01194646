#pragma once

#include <map>
#include <unordered_map>

#include "hal/executor/executor.hpp"

namespace jumar::hal {

/// Jobs by the time at which they are due, then by the order in which they came.
class TimerQueue {
 public:
  TimerId add(Duration now, Duration delay, Job job) {
    const Duration due = now + std::min(delay, Duration::max() - now);
    jobs_.emplace(std::pair(due, ++last_id_), std::move(job));
    due_.emplace(last_id_, due);
    return last_id_;
  }

  /// The timer's job, or none.
  Job remove(TimerId timer) {
    const auto entry = due_.extract(timer);
    return entry ? std::move(jobs_.extract({entry.mapped(), timer}).mapped()) : Job();
  }

  bool empty() const { return jobs_.empty(); }
  Duration next_due() const { return jobs_.begin()->first.first; }
  Job pop() { return remove(jobs_.begin()->first.second); }

 private:
  std::map<std::pair<Duration, TimerId>, Job> jobs_;
  std::unordered_map<TimerId, Duration> due_;
  TimerId last_id_ = 0;
};

}  // namespace jumar::hal
