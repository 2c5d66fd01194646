#include "actors/api/request_state.hpp"

namespace jumar::actors {

RequestPtr RequestState::make(const PortPtr& port, Callback callback) {
  using Allocator = PoolAllocator<RequestState, GraphPort::kRequestBytes>;
  return std::allocate_shared<RequestState>(Allocator(port->request_pool), port, std::move(callback));
}

bool RequestState::enter_queue() {
  const int limit = port_->max_queued;
  is_in_queue_ = port_->unfinished.fetch_add(1) < limit;
  if (is_in_queue_) return true;
  --port_->unfinished;
  ++port_->refused;
  was_refused_ = true;
  end_unsent({ErrorCode::ResourceExhausted,
              "its queue holds " + std::to_string(limit) + " requests; wait for one, or raise max_queued"});
  return false;
}

void RequestState::set_timeout(hal::Duration timeout) {
  if (timeout.count() <= 0) return stop(fb::StopReason::DeadlineExceeded);
  deadline_ = port_->context->executor().after(
      timeout, [self = shared_from_this()] { self->stop(fb::StopReason::DeadlineExceeded); });
}

void RequestState::start(AdmittedRequest& request) {
  {
    const std::lock_guard lock(mutex_);
    id_ = request.fields.request;
    entry_ = request.entry();
  }
  // The token needs no count of its own, because the actors hold this object as the request's caller until its Done.
  request.operands.stop_token = std::shared_ptr<StopToken>(std::shared_ptr<void>(), &stop_token_);
  request.send(shared_from_this());
}

void RequestState::stop(fb::StopReason reason) {
  if (!stop_token_.raise(reason)) return;
  const ActorContext::KeepOpen open(*port_->context);
  std::unique_lock lock(mutex_);
  // Without an entry the request has ended, or the actors will find its token raised when its Run arrives.
  if (!open || !entry_) return;
  const Address entry = entry_;
  lock.unlock();
  send(nullptr, entry, Message::of<fb::Cancel>({.request = id_, .reason = reason}));
}

void RequestState::deliver(Message&& done) {
  const fb::Done& body = done.body<fb::Done>();
  JUMAR_ASSERT(body.request() == id_);
  done.payload<fb::Done>().moved_inputs.clear();
  end(error_of(body.failure()), std::move(done.payload<fb::Done>()));
}

void RequestState::end(std::optional<Error> error, RequestResults results) {
  JUMAR_ASSERT(phase_ == Phase::Running);
  ActorContext& context = *port_->context;
  if (deadline_ != 0) context.executor().cancel(deadline_);
  if (error) {
    const std::string request = id_ != 0 ? ", request " + std::to_string(id_) : "";
    error_ = error->within("graph '" + port_->id + "'" + request);
  }
  if (!callback_) {
    results_ = std::move(results);
    if (is_in_queue_) --port_->unfinished;
    return enter_phase(Phase::CalledBack);
  }
  enter_phase(Phase::Ended);
  const ActorContext::KeepOpen open(context);
  if (!open) return run_callback(std::move(results.outputs));  // the session has no threads left
  context.call_back([self = shared_from_this(), outputs = std::move(results.outputs)]() mutable {
    self->run_callback(std::move(outputs));
  });
}

void RequestState::run_callback(Values outputs) {
  if (is_in_queue_) --port_->unfinished;
  try {
    const Callback callback = std::exchange(callback_, nullptr);
    callback({std::move(outputs), error_});
  } catch (...) {
    const Error error = current_error().within("a callback of graph '" + port_->id + "' threw");
    port_->context->log(LogLevel::Warning, error.what());
  }
  enter_phase(Phase::CalledBack);
}

RequestResults& RequestState::results() {
  if (error_) throw Error(*error_);
  return results_;
}

void RequestState::enter_phase(Phase phase) {
  Address entry;  // released after the lock
  const std::lock_guard lock(mutex_);
  entry.swap(entry_);
  phase_ = phase;
  for (Waiter* next = waiters_; next != nullptr;) {
    const Waiter* waiter = next;
    next = waiter->next;  // a waiter that is woken may be gone at once
    if (waiter->awaited <= phase) wake(waiter);
  }
  for (const auto coroutine : coroutines_) port_->context->call_back([coroutine] { coroutine.resume(); });
  coroutines_.clear();
}

void RequestState::wake(const Waiter* waiter) {
  Waiter** place = &waiters_;
  while (*place != nullptr && *place != waiter) place = &(*place)->next;
  Waiter* found = *place;
  if (found == nullptr) return;
  *place = found->next;
  found->latch.open();
}

void RequestState::stop_waiting(const Waiter* waiter) {
  const std::lock_guard lock(mutex_);
  wake(waiter);
}

template <class Lend>
bool RequestState::wait_once(const hal::Job& first, const Lend& lend) {
  Waiter waiter{awaited_phase()};
  const ActorContext::KeepOpen open(*port_->context);
  {
    const std::lock_guard lock(mutex_);
    if (phase_ >= waiter.awaited) return true;
    waiter.next = waiters_;
    waiters_ = &waiter;
  }
  if (!open) {  // only callbacks are left, and they need no help
    first();
    waiter.latch.wait();
    return true;
  }
  try {
    lend(port_->context->executor(), waiter);
  } catch (...) {
    stop_waiting(&waiter);
    throw;
  }
  return phase_ >= waiter.awaited;
}

bool RequestState::wait(std::optional<hal::Duration> timeout, const hal::Job& first) {
  std::optional<hal::Duration> left;
  const bool is_done = wait_once(first, [&](hal::Executor& executor, Waiter& waiter) {
    if (!timeout) return executor.lend(first, waiter.latch);
    const hal::Duration began = executor.now();
    const hal::TimerId timer =
        executor.after(*timeout, [self = shared_from_this(), late = &waiter] { self->stop_waiting(late); });
    executor.lend(first, waiter.latch);
    executor.cancel(timer);
    left = *timeout - (executor.now() - began);
  });
  if (is_done) return true;
  const bool has_timed_out = left && left->count() <= 0;
  if (has_timed_out) return false;
  // The timer of an earlier waiter at the same address fired late, so wait on for the time that is left.
  return wait(left);
}

bool RequestState::wait_until_alarm(const hal::Job& first) {
  return wait_once(first, [&](hal::Executor& executor, Waiter& waiter) {
    const SharedAlarm::Sleeper sleeper(port_->context->alarm(), [this, &waiter] { stop_waiting(&waiter); });
    executor.lend(first, waiter.latch);
  });
}

bool RequestState::resume_when_done(std::coroutine_handle<> coroutine) {
  const std::lock_guard lock(mutex_);
  if (phase_ != Phase::Running) return false;
  coroutines_.push_back(coroutine);
  return true;
}

}  // namespace jumar::actors
