#include "actors/api/wrapped_streams.hpp"

namespace jumar::actors {
namespace {

// A fence is polled, since CANN has no wait that can be interrupted. The pause grows with the time waited.
constexpr std::chrono::microseconds kShortestPause{10};
constexpr std::chrono::microseconds kLongestPause{1000};

void await(hal::Fence& fence, const std::atomic<bool>& give_up) {
  for (auto pause = kShortestPause; !give_up && !fence.is_reached(); pause = std::min(pause * 9 / 8, kLongestPause)) {
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

uint64_t WrappedStreams::wrap(void* handle, bool is_event) {
  if (handle == nullptr) fail(ErrorCode::InvalidArgument, "cannot wrap a null {}", is_event ? "event" : "stream");
  const std::lock_guard lock(mutex_);
  if (closing_) fail(ErrorCode::NotFound, "the session has ended");
  for (const auto& [id, known] : wrapped_) {
    if (known->handle == handle && known->is_event == is_event && known->stream->is_in_current_context()) return id;
  }
  const auto wrapped =
      std::make_shared<Wrapped>(handle, is_event, hal::wrap_native_stream(is_event ? nullptr : handle));
  return wrapped_.emplace(context_.next_id(), wrapped).first->first;
}

std::shared_ptr<WrappedStreams::Wrapped> WrappedStreams::find(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = wrapped_.find(id);
  return found == wrapped_.end() ? nullptr : found->second;
}

void WrappedStreams::put_at_fence(Wrapped& native, uint64_t stream, const hal::Job& enqueue,
                                  const hal::Job& on_failure) {
  const ActorContext::KeepOpen open(context_);
  if (!open) fail(ErrorCode::NotFound, "the session has ended");
  std::shared_ptr<hal::Fence> fence = native.stream->fence();
  const uint64_t id = context_.next_id();
  const auto passed = std::make_shared<AnswerSlot>();
  tell(Message::of<fb::Hold>({.stream = stream, .fence = id}));
  enqueue();
  send(make_asker(passed), session_, Message::of<fb::Synchronize>({.stream = stream}));
  native.watcher.post([this, fence = std::move(fence), id, passed, on_failure] {
    try {
      await(*fence, closing_);
    } catch (const Error& error) {
      context_.log(LogLevel::Warning, error.within("the host's work on a wrapped stream").what());
      on_failure();
    }
    if (const ActorContext::KeepOpen still_open(context_); still_open) tell(Message::of<fb::Reached>({.fence = id}));
    passed->filled.wait();  // the fence opens when this job lets go of it
  });
}

void WrappedStreams::link(uint64_t stream, uint64_t event, bool record) {
  const ActorContext::KeepOpen open(context_);
  if (!open) fail(ErrorCode::NotFound, "the session has ended");
  const std::shared_ptr<Wrapped> native_event = find(event);
  if (!native_event) {
    const auto enqueue = [&] {
      tell(Message::of<fb::Synchronize>({.stream = stream, .event = event, .record = record}));
    };
    return put(stream, enqueue, [] {});
  }

  const std::shared_ptr<Wrapped> native_stream = find(stream);
  Wrapped& carrier = native_stream ? *native_stream : *native_event;
  const std::lock_guard lock(carrier.mutex);
  if (!record) carrier.stream->wait(native_event->handle);
  if (!native_stream) put_at_fence(carrier, stream, [] {}, [] {});
  if (record) carrier.stream->record(native_event->handle);
}

void WrappedStreams::synchronize(uint64_t stream, uint64_t event) {
  if (const std::shared_ptr<Wrapped> native = find(event)) return native->stream->synchronize(native->handle);
  const auto failed = std::make_shared<std::atomic<bool>>();
  put(stream, [] {}, [failed] { *failed = true; });
  context_.ask<fb::Synchronize>(session_, {.stream = stream, .event = event});
  if (*failed) fail(ErrorCode::DeviceFault, "the host's work on the stream failed");
}

void WrappedStreams::tell(Message&& message) { send(nullptr, session_, std::move(message)); }

void WrappedStreams::close() {
  std::map<uint64_t, std::shared_ptr<Wrapped>> dropped;  // destroyed after the lock is released
  const std::lock_guard lock(mutex_);
  closing_ = true;
  dropped.swap(wrapped_);
}

}  // namespace jumar::actors
