#include <sched.h>

#include <deque>
#include <optional>

#include "hal/executor/after_job.hpp"
#include "hal/executor/blocking_pool.hpp"
#include "hal/executor/long_kernel.hpp"
#include "hal/executor/pool_counters.hpp"
#include "hal/executor/team.hpp"
#include "hal/executor/timer_queue.hpp"

// The pool has one slot per thread that may be busy. Its own threads, and threads lent to it, hold a slot while they
// run jobs or chunks, and a slot's number is its holder's worker index.
//
// A holder with nothing to do watches its slot's mailbox for a while, and then gives the slot up and sleeps.
//
// Ordering: jobs and free slots pass between threads under `mutex_`, and chunks through mailboxes and teams. The other
// atomics here carry no data. They are relaxed where a stale value only delays a thread until it looks again. They are
// sequentially consistent where two threads each write one and read the other, and must not both miss: a queued job
// against a mailbox that opens, and a team that wants help against a slot that is given up.
//
// A timer's job runs on the timer thread and takes no slot, so that a deadline can stop kernels that hold them all.
//
// The system may refuse to start a thread. Then the threads that exist share the work. Jobs of a kind that has no
// thread at all are stranded, and are run by the timer thread and by callers who wait in lend().

namespace jumar::hal {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Longer than the serial stretches inside a request, since waking a thread costs 50 to 100 µs.
constexpr Duration kSpinBeforeSleep = 500us;
/// How long a request's kernels go on while a new job waits.
constexpr Duration kTurnBeforeJobs = 50us;
/// How long they go on while only other requests' kernels wait. A short request ends within one such turn.
constexpr Duration kTurnBeforeKernels = 10ms;
/// Enough for a request's messages from submission to result.
constexpr int kFollowUpsInARow = 16;
constexpr size_t kMaxSlowThreads = 64;
/// How often a waiting caller looks for stranded jobs.
constexpr Duration kStrandedPollInterval = 200us;

class ThreadPool;

/// A thread while it holds a slot.
struct Worker {
  ThreadPool* pool = nullptr;
  int slot = -1;
  const Latch* done = nullptr;  // what a lent thread waits for
  bool in_chunk = false;
  Clock::time_point work_began;
  bool met_long_kernel = false;
  Ring<Job>* after_job = nullptr;  // where run_after_job() leaves actions, or null if they run at once

  void run_deferred_actions() {
    Ring<Job>* actions = std::exchange(after_job, nullptr);
    while (actions != nullptr && !actions->empty()) actions->pop()();
  }

  /// Whether a lent thread should go back to its caller, or to sleep.
  bool called_back() const;
};

thread_local Worker* this_worker = nullptr;

class WorkerScope {
 public:
  explicit WorkerScope(Worker& worker) : outer_(std::exchange(this_worker, &worker)) {}
  WorkerScope(const WorkerScope&) = delete;
  ~WorkerScope() { this_worker = outer_; }

 private:
  Worker* outer_;
};

template <class Flag>
class ClearOnExit {
 public:
  explicit ClearOnExit(Flag& flag) : flag_(flag) {}
  ClearOnExit(const ClearOnExit&) = delete;
  ~ClearOnExit() { flag_ = false; }

 private:
  Flag& flag_;
};

struct Slot {
  bool free = true;  // under the pool's mutex
  /// Jobs that the holder posted. Nobody else sees them until it shares them.
  alignas(kCacheLine) Ring<Job> follow_ups;
  Ring<Job> after_job;
  std::atomic<int> core = -1;  // where the holder last looked for work
  Team team;
};

struct OwnThread {
  std::thread thread;
  std::condition_variable woken;
  int slot = -1;  // handed to it while it sleeps
};

struct SharedJob {
  Job job;
  bool resumed = false;
};

class ThreadPool final : public Executor, private Workers {
 public:
  explicit ThreadPool(int threads) : slots_(threads), mailboxes_(threads), free_slots_(threads) {
    for (int slot = 0; slot < threads; ++slot) slots_[slot].team.attach(mailboxes_, slot);
    asleep_.reserve(threads);
    // It starts first, so that it is there to run stranded jobs when later threads are refused.
    timer_thread_ = ThreadStarter("jumar-timers").try_start([this] { serve_timers(); });
    if (!timer_thread_.joinable()) short_of_threads_ = true;
  }

  ~ThreadPool() override {
    {
      const std::lock_guard lock(timer_mutex_);
      closing_ = true;
      timers_changed_.notify_one();
    }
    if (timer_thread_.joinable()) timer_thread_.join();
    // Each kind of job may post another kind.
    for (uint64_t before = UINT64_MAX, finished = 0; finished != before;) {
      before = slow_pool_.drain() + callback_pool_.drain();
      drain_short_jobs();
      finished = slow_pool_.drain() + callback_pool_.drain();
    }
    {
      const std::lock_guard lock(mutex_);
      closed_ = true;
      for (OwnThread& own : threads_) own.woken.notify_one();
    }
    for (OwnThread& own : threads_) own.thread.join();
  }

  void post(Job job) override {
    if (const Worker* self = current_worker(); self != nullptr && !self->in_chunk) {
      return slots_[self->slot].follow_ups.push(std::move(job));
    }
    share({std::move(job)});
  }
  void post_slow(Job job) override { slow_pool_.post(std::move(job)); }
  void post_callback(Job job) override { callback_pool_.post(std::move(job)); }

  Duration now() const override { return Clock::now() - made_; }

  TimerId after(Duration delay, Job job) override {
    const std::lock_guard lock(timer_mutex_);
    const TimerId timer = timers_.add(now(), delay, std::move(job));
    if (timers_.next_due() < timer_wakes_at_) timers_changed_.notify_one();
    return timer;
  }

  bool cancel(TimerId timer) override {
    Job job;  // It is destroyed after the lock is released.
    const std::lock_guard lock(timer_mutex_);
    job = timers_.remove(timer);
    return job != nullptr;
  }

  void lend(const Job& start, Latch& done) override {
    {
      Loan loan(*this, &done);
      start();
      if (loan.worker.slot >= 0) serve(loan.worker);
    }
    while (short_of_threads_ && !done.is_open()) {
      run_due_timers();
      if (!run_stranded(&done)) std::this_thread::sleep_for(kStrandedPollInterval);
    }
    if (!done.is_open()) done.wait();
  }

  Workers& workers() override { return *this; }

  void begin_work() override {
    Worker* self = current_worker();
    self->run_deferred_actions();
    share_follow_ups(*self);
    self->work_began = Clock::now();
  }

  bool should_yield() override {
    const Worker* self = current_worker();
    if (self->called_back()) return true;
    // This thread may be the one that serves the timers, or there may be none.
    if (short_of_threads_.load(std::memory_order_relaxed)) {
      while (Job job = take_due_timer()) share({std::move(job)});
    }
    if (shared_count_.load(std::memory_order_relaxed) == 0) return false;
    const bool jobs_wait = new_count_.load(std::memory_order_relaxed) > 0;
    return Clock::now() - self->work_began > (jobs_wait ? kTurnBeforeJobs : kTurnBeforeKernels);
  }

  void yield(Duration /*modelled*/, Job rest) override { share({std::move(rest), true}); }

  std::atomic<int>& long_kernels() { return long_kernels_; }

  uint64_t wake_ups() {
    const std::lock_guard lock(mutex_);
    return wake_ups_;
  }

  bool dismisses(const Worker& lent) const {
    const bool long_work = lent.met_long_kernel || long_kernels_.load(std::memory_order_relaxed) > 0;
    return long_work && !is_short_of_threads();
  }

  /// If so, lent threads may be the only ones that there are.
  bool is_short_of_threads() const { return short_of_threads_.load(std::memory_order_relaxed); }

 private:
  /// A slot for a thread from outside, if one is free or only spun in.
  struct Loan {
    Loan(ThreadPool& pool, const Latch* done) : pool(pool), worker{&pool, pool.take_slot(), done} {}
    ~Loan() {
      if (worker.slot < 0) return;
      pool.share_follow_ups(worker);
      const std::lock_guard lock(pool.mutex_);
      pool.release(worker.slot);
      pool.find_thread_for_job();
      // A long kernel may have found this slot taken as it woke its helpers.
      if (pool.long_kernels_ > 0 && pool.team_to_help() != nullptr) pool.wake(1);
    }

    ThreadPool& pool;
    Worker worker;
    WorkerScope scope{worker};
  };

  int size() const override { return static_cast<int>(slots_.size()); }

  Worker* current_worker() const {
    Worker* self = this_worker;
    return self != nullptr && self->pool == this && self->slot >= 0 ? self : nullptr;
  }

  void spread(int64_t chunks, ChunkFunction function, void* context) override {
    Worker* self = current_worker();
    if (self == nullptr && size() > 1) {
      // One slow job at a time gets a slot, so that the others stay open to short jobs.
      if (!slow_job_has_slot_.exchange(true)) {
        const ClearOnExit release_turn(slow_job_has_slot_);
        const Loan loan(*this, nullptr);
        if (loan.worker.slot >= 0) return spread(chunks, function, context);
      }
    }
    if (self == nullptr || self->in_chunk || size() == 1) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk) function(context, chunk, 0);
      return;
    }
    Team& team = slots_[self->slot].team;
    const bool invites_lent_threads = long_kernels_.load(std::memory_order_relaxed) == 0 || is_short_of_threads();
    if (!team.open(chunks, function, context, invites_lent_threads)) wake_helpers(std::min<int64_t>(chunks, size()));
    self->in_chunk = true;
    const ClearOnExit leave(self->in_chunk);
    team.finish();
  }

  /// Threads that are busy with other requests count too, so under load each request runs on fewer threads.
  void wake_helpers(int64_t wanted) {
    if (size() - free_slots_ >= wanted) return;
    const std::lock_guard lock(mutex_);
    wake(wanted - (size() - free_slots_));
  }

  /// Runs jobs and chunks until there are none for a while, or the lender is called back. It may lose its slot.
  void serve(Worker& self) {
    Slot& slot = slots_[self.slot];
    for (int in_a_row = 0; !self.called_back();) {
      slot.core.store(sched_getcpu(), std::memory_order_relaxed);
      if (!slot.follow_ups.empty() && (++in_a_row <= kFollowUpsInARow || !has_shared_jobs())) {
        run_job(self, slot.follow_ups.pop());
        continue;
      }
      in_a_row = 0;
      share_follow_ups(self);
      if (const Job job = take_shared_job()) {
        run_job(self, job);
      } else if (Team* team = team_to_help()) {
        self.in_chunk = true;
        team->join(self.slot, [&] { return is_called_away(self); });
        self.in_chunk = false;
      } else if (!wait_for_work(self)) {
        return;
      }
    }
  }

  void run_job(Worker& self, const Job& job) {
    self.after_job = &slots_[self.slot].after_job;
    job();
    self.run_deferred_actions();
  }

  bool is_called_away(const Worker& self) const { return has_shared_jobs() || self.called_back(); }

  /// Helps the teams that invite this thread, until there is something else to do. Returns false if no work came for a
  /// while, or a lender took the slot.
  bool wait_for_work(Worker& self) {
    using Event = Team::Mailbox::Event;
    Team::Mailbox& mailbox = mailboxes_[self.slot];
    while (true) {
      const Team::Mailbox::Tenure tenure = mailbox.open(self.done != nullptr);
      // Work that came while the mailbox was closed has called nobody.
      const bool missed_work = shared_count_ > 0 || team_to_help() != nullptr;
      std::optional<Clock::time_point> since;
      bool tired = false;
      const Event event = mailbox.wait(tenure, [&](bool tick) {
        if (tick && !since) since = Clock::now();
        tired = tick && (closing_ || Clock::now() - *since > kSpinBeforeSleep);
        return missed_work || tired || self.called_back();
      });
      if (event == Event::Seized) self.slot = -1;
      if (event != Event::Mail) return event == Event::Closed && !tired;

      const Team::Invitation& invitation = mailbox.letter();
      self.in_chunk = true;
      const bool stays = invitation.team->help(invitation, self.slot, [&] { return is_called_away(self); });
      self.in_chunk = false;
      if (!stays || is_called_away(self)) {
        mailbox.close();
        return true;
      }
    }
  }

  Team* team_to_help() {
    const auto slot = std::ranges::find_if(slots_, [](const Slot& each) { return each.team.wants_help(); });
    return slot == slots_.end() ? nullptr : &slot->team;
  }

  bool has_shared_jobs() const { return shared_count_.load(std::memory_order_relaxed) > 0; }

  Job take_shared_job() {
    if (!has_shared_jobs()) return nullptr;
    const std::lock_guard lock(mutex_);
    if (shared_.empty()) return nullptr;
    SharedJob next = shared_.pop();
    --shared_count_;
    if (!next.resumed) --new_count_;
    return std::move(next.job);
  }

  void share(SharedJob job) {
    const std::lock_guard lock(mutex_);
    if (!job.resumed) ++new_count_;
    shared_.push(std::move(job));
    ++shared_count_;
    find_thread_for_job();
  }

  void share_follow_ups(const Worker& self) {
    Ring<Job>& jobs = slots_[self.slot].follow_ups;
    while (!jobs.empty()) share({jobs.pop()});
  }

  int take_slot() {
    const std::lock_guard lock(mutex_);
    if (free_slots_ > 0) return take_free_slot();
    // A lender that has pushed a holder off its core takes that holder's slot or none. With another's, the two would
    // share a core while the other's core went idle.
    const int here = sched_getcpu();
    const auto displaced = std::ranges::find_if(
        slots_, [here](const Slot& slot) { return slot.core.load(std::memory_order_relaxed) == here; });
    if (displaced != slots_.end()) {
      const auto index = static_cast<int>(displaced - slots_.begin());
      return mailboxes_[index].seize() ? index : -1;
    }
    for (int index = 0; index < size(); ++index) {
      if (mailboxes_[index].seize()) return index;
    }
    return -1;
  }

  // The next five need the mutex.

  int take_free_slot() {
    const auto slot = std::ranges::find_if(slots_, &Slot::free);
    slot->free = false;
    --free_slots_;
    return static_cast<int>(slot - slots_.begin());
  }

  void release(int slot) {
    slots_[slot].free = true;
    slots_[slot].core.store(-1, std::memory_order_relaxed);
    if (++free_slots_ == size() && closing_) emptied_.notify_one();
  }

  /// It is called once for each job that is queued, and once for each slot that is given up.
  void find_thread_for_job() {
    if (shared_.empty()) return;
    for (Team::Mailbox& mailbox : mailboxes_) {
      if (mailbox.call()) return;
    }
    if (std::cmp_greater(shared_.size(), waking_)) wake(1);
  }

  void wake(int64_t count) {
    for (; count > 0 && free_slots_ > 0; --count) {
      // A thread that is neither asleep nor in a slot is about to look for jobs and teams.
      if (asleep_.empty() && !add_thread()) return;
      OwnThread& own = *asleep_.back();
      asleep_.pop_back();
      own.slot = take_free_slot();
      ++waking_;
      ++wake_ups_;
      own.woken.notify_one();
    }
  }

  bool add_thread() {
    if (threads_.size() == slots_.size()) return false;
    OwnThread& own = threads_.emplace_back();
    own.thread = starter_.try_start([this, &own] { run_thread(own); });
    if (own.thread.joinable()) {
      asleep_.push_back(&own);
      return true;
    }
    threads_.pop_back();
    if (threads_.empty() && !shared_.empty()) report_stranded();
    return false;
  }

  // The rest take the locks that they need.

  void run_thread(OwnThread& own) {
    Worker self{this};
    const WorkerScope scope(self);
    std::unique_lock lock(mutex_);
    while (true) {
      own.woken.wait(lock, [&] { return own.slot >= 0 || closed_; });
      if (own.slot < 0) return;
      self.slot = std::exchange(own.slot, -1);
      --waking_;
      lock.unlock();
      serve(self);
      lock.lock();
      if (self.slot >= 0) release(self.slot);
      asleep_.push_back(&own);
      find_thread_for_job();
      // A kernel that opened while this thread was on its way here found nobody to wake.
      if (team_to_help() != nullptr) wake(1);
    }
  }

  void drain_short_jobs() {
    while (short_of_threads_ && run_stranded(nullptr)) continue;
    std::unique_lock lock(mutex_);
    emptied_.wait(lock, [this] { return free_slots_ == size(); });
  }

  void report_stranded() {
    short_of_threads_ = true;
    const std::lock_guard lock(timer_mutex_);
    stranded_jobs_reported_ = true;
    timers_changed_.notify_one();
  }

  /// Runs some of the stranded jobs, and returns whether there were any.
  bool run_stranded(const Latch* done) {
    if (callback_pool_.run_stranded() || slow_pool_.run_stranded()) return true;
    if (!has_shared_jobs()) return false;
    Loan loan(*this, done);
    if (loan.worker.slot < 0) return false;
    serve(loan.worker);
    return true;
  }

  Job take_due_timer() {
    const std::lock_guard lock(timer_mutex_);
    return !closing_ && !timers_.empty() && timers_.next_due() <= now() ? timers_.pop() : nullptr;
  }

  void run_due_timers() {
    while (const Job job = take_due_timer()) job();
  }

  void serve_timers() {
    while (!closing_) {
      run_due_timers();
      if (short_of_threads_ && run_stranded(nullptr)) continue;
      std::unique_lock lock(timer_mutex_);
      if (closing_ || std::exchange(stranded_jobs_reported_, false)) continue;
      timer_wakes_at_ = std::min(timers_.empty() ? Duration::max() : timers_.next_due(), now() + 24h);
      timers_changed_.wait_until(lock, made_ + timer_wakes_at_);
    }
  }

  const Clock::time_point made_ = Clock::now();
  std::vector<Slot> slots_;
  std::vector<Team::Mailbox> mailboxes_;
  std::atomic<bool> closing_ = false;
  /// Whether a job has ever been stranded, or there is no timer thread.
  std::atomic<bool> short_of_threads_ = false;

  // Helpers read these between chunks, so they share no cache line with what each request writes.
  alignas(kCacheLine) std::atomic<int> shared_count_ = 0;
  std::atomic<int> new_count_ = 0;  // of those, the ones that are not resumed kernels
  std::atomic<int> long_kernels_ = 0;

  alignas(kCacheLine) std::atomic<int> free_slots_;

  alignas(kCacheLine) std::mutex mutex_;
  std::atomic<bool> slow_job_has_slot_ = false;
  int waking_ = 0;
  uint64_t wake_ups_ = 0;
  bool closed_ = false;
  Ring<SharedJob> shared_;
  ThreadStarter starter_{"jumar-pool"};
  std::deque<OwnThread> threads_;
  std::vector<OwnThread*> asleep_;
  std::condition_variable emptied_;

  std::mutex timer_mutex_;
  std::condition_variable timers_changed_;
  TimerQueue timers_;
  Duration timer_wakes_at_ = Duration::max();
  bool stranded_jobs_reported_ = false;
  std::thread timer_thread_;

  BlockingPool slow_pool_{"jumar-slow", kMaxSlowThreads, [this] { report_stranded(); }};
  BlockingPool callback_pool_{"jumar-callbacks", 1, [this] { report_stranded(); }};
};

bool Worker::called_back() const { return done != nullptr && (done->is_open() || pool->dismisses(*this)); }

}  // namespace

void run_after_job(Job action) {
  if (this_worker != nullptr && this_worker->after_job != nullptr) {
    this_worker->after_job->push(std::move(action));
  } else {
    action();
  }
}

bool leave_lent_thread() {
  Worker* self = this_worker;
  if (self == nullptr || self->done == nullptr || self->slot < 0 || self->pool->is_short_of_threads()) return false;
  self->met_long_kernel = true;
  return true;
}

LongKernel::LongKernel() {
  if (this_worker == nullptr) return;
  count_ = &this_worker->pool->long_kernels();
  ++*count_;
}

LongKernel::~LongKernel() {
  if (count_ != nullptr) --*count_;
}

uint64_t wake_ups_of(Executor& pool) { return dynamic_cast<ThreadPool&>(pool).wake_ups(); }

std::unique_ptr<Executor> make_thread_pool(int threads) {
  return std::make_unique<ThreadPool>(threads > 0 ? threads : available_cores());
}

}  // namespace jumar::hal
