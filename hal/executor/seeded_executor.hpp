#pragma once

#include <map>
#include <vector>

#include "hal/executor/executor.hpp"
#include "hal/executor/ring.hpp"
#include "hal/executor/timer_queue.hpp"

namespace jumar::hal {

/// Runs jobs one at a time on its caller's thread, in an order that the seed alone decides, with a virtual clock.
class SeededExecutor final : public Executor {
 public:
  explicit SeededExecutor(uint64_t seed) : state_(seed) {}

  /// Runs one job, and returns false if there was none. With none ready, the clock jumps to the next kernel's end or
  /// timer, but not past `limit`.
  bool step(Duration limit = Duration::max());
  /// Runs jobs and kernels until only timers are left. False if `max_steps` were not enough.
  bool settle(int64_t max_steps = INT64_MAX);
  /// Runs all that is due in the next `span`, and leaves the clock at its end.
  void advance(Duration span);
  /// From now on, the clock stands still while any job is ready.
  void make_punctual() { punctual_ = true; }
  /// While stalled, slow jobs are withheld.
  void stall_slow_jobs(bool stalled);
  /// A number below `bound` from the seed's sequence.
  uint64_t random(uint64_t bound);

  void post(Job job) override { ready_.push_back(std::move(job)); }
  void post_slow(Job job) override {
    auto& queue = stalled_ ? withheld_ : ready_;
    queue.push_back(std::move(job));
  }
  void post_callback(Job job) override;
  Duration now() const override { return now_; }
  TimerId after(Duration delay, Job job) override;
  bool cancel(TimerId timer) override;
  /// Throws ErrorCode::Internal if the jobs run out first, which is a deadlock.
  void lend(const Job& start, Latch& done) override;
  Workers& workers() override { return workers_; }
  void begin_work() override {}
  bool should_yield() override { return true; }
  void yield(Duration modelled, Job rest) override { working_.emplace(now_ + modelled, std::move(rest)); }

 private:
  void advance_to(Duration time);

  uint64_t state_;
  Duration now_{0};
  std::vector<Job> ready_;
  std::vector<Job> withheld_;
  Ring<Job> callbacks_;
  bool stalled_ = false;
  bool punctual_ = false;
  std::multimap<Duration, Job> working_;
  TimerQueue timers_;
  InlineWorkers workers_;
};

}  // namespace jumar::hal
