#include "actors/core/caf_scheduler.hpp"

#include <caf/actor_clock.hpp>
#include <caf/execution_unit.hpp>
#include <caf/group.hpp>
#include <caf/logger.hpp>
#include <caf/mailbox_element.hpp>
#include <caf/resumable.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <caf/sec.hpp>
#include <caf/system_messages.hpp>
#include <map>
#include <mutex>

namespace jumar::actors {
namespace {

/// CAF's clock, on the executor's timers. A timeout is never cancelled: an actor ignores one that it no longer waits
/// for, and a timeout does not keep its actor alive.
class Clock final : public caf::actor_clock {
 public:
  explicit Clock(hal::Executor& executor) : executor_(executor) {}

  time_point now() const noexcept override { return time_point(executor_.now()); }

  void set_ordinary_timeout(time_point due, caf::abstract_actor* self, caf::atom_value type, uint64_t id) override {
    send_at(due, self, caf::make_message_id(), caf::make_message(caf::timeout_msg{type, id}));
  }
  void set_multi_timeout(time_point due, caf::abstract_actor* self, caf::atom_value type, uint64_t id) override {
    set_ordinary_timeout(due, self, type, id);
  }
  void set_request_timeout(time_point due, caf::abstract_actor* self, caf::message_id id) override {
    send_at(due, self, id, caf::make_message(caf::make_error(caf::sec::request_timeout)));
  }
  void cancel_ordinary_timeout(caf::abstract_actor*, caf::atom_value) override {}
  void cancel_request_timeout(caf::abstract_actor*, caf::message_id) override {}
  void cancel_timeouts(caf::abstract_actor*) override {}

  void schedule_message(time_point due, caf::strong_actor_ptr receiver, caf::mailbox_element_ptr content) override {
    auto held = std::make_shared<caf::mailbox_element_ptr>(std::move(content));
    at(due, [receiver, held] { receiver->enqueue(std::move(*held), nullptr); });
  }
  void schedule_message(time_point due, caf::group target, caf::strong_actor_ptr sender,
                        caf::message content) override {
    at(due, [=] { target.get()->enqueue(sender, caf::make_message_id(), content, nullptr); });
  }

  void cancel_all() override {
    std::map<uint64_t, hal::Job> dropped;
    const std::lock_guard lock(pending_->mutex);
    dropped.swap(pending_->jobs);
  }

 private:
  /// Timers hold only a number, so that none reaches an actor after cancel_all().
  struct Pending {
    std::recursive_mutex mutex;
    std::map<uint64_t, hal::Job> jobs;
    uint64_t count = 0;
  };

  void send_at(time_point due, caf::abstract_actor* self, caf::message_id id, caf::message content) {
    at(due, [weak = caf::weak_actor_ptr(self->ctrl()), id, content] {
      if (const auto actor = weak.lock()) actor->enqueue(actor, id, content, nullptr);
    });
  }

  void at(time_point due, hal::Job job) {
    const std::lock_guard lock(pending_->mutex);
    const uint64_t number = ++pending_->count;
    pending_->jobs.emplace(number, std::move(job));
    executor_.after(due - now(), [pending = pending_, number] {
      const std::lock_guard firing(pending->mutex);
      if (const auto entry = pending->jobs.extract(number)) entry.mapped()();
    });
  }

  hal::Executor& executor_;
  std::shared_ptr<Pending> pending_ = std::make_shared<Pending>();
};

class Scheduler final : public caf::scheduler::abstract_coordinator, caf::execution_unit {
 public:
  Scheduler(caf::actor_system& system, hal::Executor& executor, Countdown& turns)
      : abstract_coordinator(system), execution_unit(&system), executor_(executor), turns_(turns), clock_(executor) {}

  void enqueue(caf::resumable* actor) override {
    turns_.add();
    executor_.post([this, actor] { turn(actor); });
  }
  caf::actor_clock& clock() noexcept override { return clock_; }
  bool detaches_utility_actors() const override { return false; }

 private:
  static constexpr size_t kMessagesPerTurn = 64;

  void exec_later(caf::resumable* actor) override { enqueue(actor); }
  void start() override {}  // the base class would start a thread for printing
  void stop() override {
    clock_.cancel_all();
    turns_.wait(executor_);
  }

  void turn(caf::resumable* actor) {
    if (actor->resume(this, kMessagesPerTurn) == caf::resumable::resume_later) {
      enqueue(actor);
    } else {
      intrusive_ptr_release(actor);
    }
    release_logger();
    turns_.remove();
  }

  hal::Executor& executor_;
  Countdown& turns_;
  Clock clock_;
};

}  // namespace

void release_logger() { caf::logger::set_current_actor_system(nullptr); }

caf::actor_system::module* make_scheduler(caf::actor_system& system, hal::Executor& executor, Countdown& turns) {
  return new Scheduler(system, executor, turns);
}

}  // namespace jumar::actors
