#pragma once

#include <coroutine>
#include <unordered_set>

#include "actors/graph/port.hpp"

namespace jumar {
struct CompiledSlice;
}

namespace jumar::actors {

struct Errand;
struct Step;

/// A slice that a request went through.
struct Visited {
  std::shared_ptr<const CompiledSlice> slice;
  std::vector<int64_t> symbols;
  int device = 0;
  std::string gear;
};

/// One request. Its plain fields belong to whoever got it last in a message; its functions are thread-safe.
struct RequestState : std::enable_shared_from_this<RequestState> {
  uint64_t id = 0;
  std::shared_ptr<GraphPort> port;
  fb::Goal goal = fb::Goal::Run;
  std::optional<Gear> gear;  // to compile for
  std::optional<int> device;
  uint64_t stream = 0;
  Callback callback;
  bool counted = false;  // in GraphPort::unfinished
  bool refused = false;
  hal::Duration started{0};
  hal::TimerId deadline = 0;
  bool keep_trail = false;

  std::shared_ptr<const Root> root;
  std::vector<Value> inputs;  // the root's
  std::vector<Tensor> into;   // empty, or one per output of the model
  Outputs outputs;            // the model's, until it ends
  std::optional<Error> error;
  std::vector<Visited> trail;
  std::map<size_t, Value> moved;  // the copies that the first slice ran on, by their place in `inputs`

  // The graph actor's.
  Step* steps = nullptr;
  std::shared_ptr<Errand> errand;  // while the node actor has it
  size_t position = SIZE_MAX;      // among its requests
  int retries = 0;
  int launches = 0;                                // under way
  int chores = 0;                                  // slow jobs under way, which may use its buffers
  std::unordered_set<Digest, DigestHash> guessed;  // regions that it has compiled ahead
  bool runs_alone = false;
  std::vector<std::pair<std::shared_ptr<RequestState>, int64_t>> members;  // of a merged request, with their rows

  /// Sends it on its way, by the session where it must wait for its turn.
  void start(std::shared_ptr<const GraphLink> link);
  /// Set from start() until end().
  const GraphLink& link() const { return *link_; }
  bool takes_turns() const { return stream != 0 || (goal == fb::Goal::Run && link_->definition->orders_requests()); }

  /// Asks the actors to end it with Cancelled or DeadlineExceeded, or with DeviceFault where its stream has failed.
  void stop(ErrorCode why);
  /// The first reason given to stop().
  std::optional<Error> stopped() const;
  /// Hands `outputs` or `error` to the host. Call it once, when nothing uses the caller's buffers any more.
  void end();

  bool done() const;
  /// Calls `first`, then lends the thread. False if `timeout` passed first.
  bool wait(std::optional<hal::Duration> timeout, const hal::Job& first = [] {});
  /// False if it has ended already.
  bool resume_when_done(std::coroutine_handle<> coroutine);

 private:
  enum class Phase : uint8_t { Running, Ended, CalledBack };
  struct Waiter {
    Phase awaited;
    hal::Latch latch;
    Waiter* next = nullptr;
  };
  static constexpr ErrorCode kNotStopped = ErrorCode::Internal;

  const Address& entry() const { return takes_turns() ? link_->session : link_->graph; }
  Phase awaited_phase() const { return port->stage->in_callback() ? Phase::Ended : Phase::CalledBack; }
  void run_callback();
  void reach(Phase phase);
  /// Under the mutex.
  void wake(const Waiter* waiter);

  std::shared_ptr<const GraphLink> link_;
  Outputs handed_over_;  // to the callback
  std::atomic<ErrorCode> stop_ = kNotStopped;
  std::atomic<Phase> phase_ = Phase::Running;
  std::mutex mutex_;
  Waiter* waiters_ = nullptr;
  std::vector<std::coroutine_handle<>> coroutines_;
};

using RequestPtr = std::shared_ptr<RequestState>;

}  // namespace jumar::actors
