#pragma once

#include <coroutine>

#include "actors/core/stop_token.hpp"
#include "actors/graph/admission.hpp"

namespace jumar::actors {

/// The host's side of one request. It is the mailbox that the request's Done goes to, and it passes the result on to
/// the callback, the threads and the coroutines that wait for it. Thread-safe.
struct RequestState final : Mailbox, std::enable_shared_from_this<RequestState> {
 public:
  /// Takes its memory from the port's pool.
  static std::shared_ptr<RequestState> make(const PortPtr& port, Callback callback = {});
  RequestState(PortPtr port, Callback callback)
      : Mailbox("host", nullptr), port_(std::move(port)), callback_(std::move(callback)) {}

  // The thread that made the request calls these, before any other thread can reach it.

  /// Counts the request against `max_queued`. If the queue is full, this ends the request and returns false.
  bool enter_queue();
  void set_timeout(hal::Duration timeout);

  /// Sends the Run.
  void start(AdmittedRequest& request);
  /// Ends a request that was never sent.
  void end_unsent(const Error& error) { end(error, {}); }
  /// Asks the actors to end the request. Only the first reason counts.
  void stop(fb::StopReason reason);

  GraphPort& port() const { return *port_; }
  uint64_t id() const { return id_; }
  bool was_refused() const { return was_refused_; }
  bool done() const { return phase_ >= awaited_phase(); }
  /// Calls `first`, and then lends the thread to the session until the request is done. False if `timeout` passed.
  bool wait(std::optional<hal::Duration> timeout, const hal::Job& first = [] {});
  /// The same, but false once the session's alarm has rung, so that the thread can look for an interrupt.
  bool wait_until_alarm(const hal::Job& first = [] {});
  /// False if the request has ended already.
  bool resume_when_done(std::coroutine_handle<> coroutine);
  /// The results of a request that is done. Throws its error.
  RequestResults& results();

 private:
  enum class Phase : uint8_t { Running, Ended, CalledBack };
  /// A thread in wait(). They form a list through their stack frames, so that waiting allocates nothing.
  struct Waiter {
    Phase awaited;
    hal::Latch latch;
    Waiter* next = nullptr;
  };

  void deliver(Message&& done) override;
  void end(std::optional<Error> error, RequestResults results);
  void run_callback(Values outputs);
  /// A callback cannot wait for callbacks, since they run one at a time.
  Phase awaited_phase() const { return port_->context->in_callback() ? Phase::Ended : Phase::CalledBack; }
  void enter_phase(Phase phase);
  void stop_waiting(const Waiter* waiter);
  /// Makes a Waiter, and has `lend(executor, waiter)` wait for its latch. Returns whether the request is done.
  template <class Lend>
  bool wait_once(const hal::Job& first, const Lend& lend);
  /// Needs the mutex.
  void wake(const Waiter* waiter);

  const PortPtr port_;
  Callback callback_;
  uint64_t id_ = 0;
  bool is_in_queue_ = false;
  bool was_refused_ = false;
  hal::TimerId deadline_ = 0;
  StopToken stop_token_;

  // Set before the phase leaves Running.
  RequestResults results_;
  std::optional<Error> error_;

  std::atomic<Phase> phase_ = Phase::Running;
  std::mutex mutex_;
  Address entry_;  // where Cancel goes, from start() to the end
  Waiter* waiters_ = nullptr;
  std::vector<std::coroutine_handle<>> coroutines_;
};

using RequestPtr = std::shared_ptr<RequestState>;

}  // namespace jumar::actors
