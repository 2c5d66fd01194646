#include "hal/executor/shared_pool.hpp"

#include <map>
#include <optional>

#include "hal/executor/blocking_pool.hpp"

namespace jumar::hal {
namespace {

/// Opens a latch when its last copy is destroyed.
using Ticket = std::shared_ptr<Latch>;

class PoolShare final : public Executor {
 public:
  explicit PoolShare(std::shared_ptr<Executor> pool) : pool_(std::move(pool)) {}

  ~PoolShare() override {
    std::map<TimerId, TimerId> timers;
    {
      const std::lock_guard lock(timer_mutex_);
      closing_ = true;
      timers.swap(timers_);
    }
    for (const auto& [own, in_pool] : timers) pool_->cancel(in_pool);
    pool_->lend([&] { own_ticket_.reset(); }, jobs_ended_);
  }

  void post(Job job) override { pool_->post(counted(std::move(job))); }
  void post_slow(Job job) override { pool_->post_slow(counted(std::move(job))); }
  void post_callback(Job job) override { callbacks_.post(counted(std::move(job))); }

  Duration now() const override { return pool_->now() - made_; }

  TimerId after(Duration delay, Job job) override {
    const std::lock_guard lock(timer_mutex_);
    const TimerId timer = ++last_timer_;
    if (closing_) return timer;
    timers_[timer] = pool_->after(delay, counted([this, timer, job = std::move(job)] {
                                    if (forget(timer)) job();
                                  }));
    return timer;
  }

  bool cancel(TimerId timer) override {
    const std::optional<TimerId> in_pool = forget(timer);
    if (in_pool) pool_->cancel(*in_pool);
    return in_pool.has_value();
  }

  void lend(const Job& start, Latch& done) override { pool_->lend(start, done); }
  Workers& workers() override { return pool_->workers(); }
  void begin_work() override { pool_->begin_work(); }
  bool should_yield() override { return pool_->should_yield(); }
  void yield(Duration modelled, Job rest) override { pool_->yield(modelled, counted(std::move(rest))); }

 private:
  /// The ticket is declared first, so that it outlasts what the job holds.
  struct CountedJob {
    Ticket ticket;
    Job job;

    void operator()() const { job(); }
  };

  /// While the destructor waits, only jobs post others, and their own tickets keep the count above zero.
  Job counted(Job job) const { return CountedJob{tickets_.lock(), std::move(job)}; }

  /// Of a timer's firing and its cancellation, only the first gets the pool's id for it.
  std::optional<TimerId> forget(TimerId timer) {
    const std::lock_guard lock(timer_mutex_);
    const auto entry = timers_.extract(timer);
    return entry ? std::optional(entry.mapped()) : std::nullopt;
  }

  std::shared_ptr<Executor> pool_;
  Duration made_ = pool_->now();

  Latch jobs_ended_;
  Ticket own_ticket_{&jobs_ended_, [](Latch* latch) { latch->open(); }};
  std::weak_ptr<Latch> tickets_ = own_ticket_;

  std::mutex timer_mutex_;
  std::map<TimerId, TimerId> timers_;  // the pool's ids, by this executor's
  TimerId last_timer_ = 0;
  bool closing_ = false;

  BlockingPool callbacks_{"jumar-callbacks", 1};
};

}  // namespace

std::unique_ptr<Executor> share_pool(std::shared_ptr<Executor> pool) {
  return std::make_unique<PoolShare>(std::move(pool));
}

}  // namespace jumar::hal
