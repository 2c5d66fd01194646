#include "actors/graph/request_state.hpp"

namespace jumar::actors {

void RequestState::start(std::shared_ptr<const GraphLink> link) {
  std::unique_lock lock(mutex_);
  link_ = std::move(link);
  const Address to = entry();
  lock.unlock();
  send(nullptr, to, Message::of<fb::Run>(id, goal).with(shared_from_this()));
}

void RequestState::stop(ErrorCode why) {
  if (ErrorCode none = kNotStopped; !stop_.compare_exchange_strong(none, why)) return;
  const Stage::Visit visit(*port->stage);
  std::unique_lock lock(mutex_);
  if (!visit || !link_) return;  // it has ended, or the actors will see the reason when it arrives
  const Address to = entry();
  lock.unlock();
  send(nullptr, to, Message::of<fb::Cancel>(id).with(shared_from_this()));
}

std::optional<Error> RequestState::stopped() const {
  const ErrorCode why = stop_;
  if (why == kNotStopped) return std::nullopt;
  if (why == ErrorCode::DeviceFault) return Error(why, "the host's work before it on its stream failed");
  return Error(why, why == ErrorCode::Cancelled ? "the request was cancelled" : "the request's deadline passed");
}

void RequestState::end() {
  JUMAR_ASSERT(phase_ == Phase::Running);
  Stage& stage = *port->stage;
  if (deadline != 0) stage.executor().cancel(deadline);
  if (error) {
    outputs.clear();
    error = error->within("graph '" + port->id + "'" + (id != 0 ? ", request " + std::to_string(id) : ""));
  }
  inputs.clear();
  into.clear();
  moved.clear();
  root.reset();
  if (!callback) {
    if (counted) --port->unfinished;
    return reach(Phase::CalledBack);
  }
  handed_over_.swap(outputs);
  reach(Phase::Ended);
  const Stage::Visit visit(stage);
  if (!visit) return run_callback();  // the session has no threads left
  stage.call_back([self = shared_from_this()] { self->run_callback(); });
}

void RequestState::run_callback() {
  if (counted) --port->unfinished;
  try {
    std::exchange(callback, nullptr)({std::exchange(handed_over_, {}), error});
  } catch (...) {
    port->stage->log(LogLevel::Warning, current_error().within("a callback of graph '" + port->id + "' threw").what());
  }
  reach(Phase::CalledBack);
}

void RequestState::reach(Phase phase) {
  std::shared_ptr<const GraphLink> link;
  const std::lock_guard lock(mutex_);
  link.swap(link_);
  phase_ = phase;
  for (Waiter* waiter = waiters_; waiter;) {
    const Waiter* current = std::exchange(waiter, waiter->next);
    if (current->awaited <= phase) wake(current);
  }
  for (const auto coroutine : coroutines_) port->stage->call_back([coroutine] { coroutine.resume(); });
  coroutines_.clear();
}

void RequestState::wake(const Waiter* waiter) {
  Waiter** place = &waiters_;
  while (*place && *place != waiter) place = &(*place)->next;
  if (*place) std::exchange(*place, (*place)->next)->latch.open();
}

bool RequestState::done() const { return phase_ >= awaited_phase(); }

bool RequestState::wait(std::optional<hal::Duration> timeout, const hal::Job& first) {
  Waiter waiter{awaited_phase()};
  const Stage::Visit visit(*port->stage);
  {
    const std::lock_guard lock(mutex_);
    if (phase_ >= waiter.awaited) return true;
    waiter.next = std::exchange(waiters_, &waiter);
  }
  if (!visit) {  // only callbacks are left, and they need no help
    first();
    waiter.latch.wait();
    return true;
  }
  hal::Executor& executor = port->stage->executor();
  // A timer that fires late may wake another waiter at this address. That one then goes back to waiting.
  const auto give_up = [](RequestState& request, const Waiter* late) {
    const std::lock_guard lock(request.mutex_);
    request.wake(late);
  };
  const hal::Duration before = timeout ? executor.now() : hal::Duration();
  const hal::TimerId timer =
      timeout ? executor.after(*timeout, [=, self = shared_from_this(), late = &waiter] { give_up(*self, late); }) : 0;
  try {
    executor.lend(first, waiter.latch);
  } catch (...) {
    give_up(*this, &waiter);
    throw;
  }
  if (timer != 0) executor.cancel(timer);
  if (phase_ >= waiter.awaited) return true;
  if (timeout) *timeout -= executor.now() - before;
  return (!timeout || timeout->count() > 0) && wait(timeout);
}

bool RequestState::resume_when_done(std::coroutine_handle<> coroutine) {
  const std::lock_guard lock(mutex_);
  if (phase_ != Phase::Running) return false;
  coroutines_.push_back(coroutine);
  return true;
}

}  // namespace jumar::actors
