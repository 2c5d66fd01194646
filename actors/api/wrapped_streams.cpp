#include "actors/api/wrapped_streams.hpp"

namespace jumar::actors {
namespace {

// A fence is polled, since CANN has no wait that can be interrupted. The pause grows with the time waited.
constexpr std::chrono::microseconds kShortestPause{10};
constexpr std::chrono::microseconds kLongestPause{1000};

/// Opens a latch when it is answered, or dropped.
class LatchReply final : public Reply {
 public:
  explicit LatchReply(std::shared_ptr<hal::Latch> latch) : latch_(std::move(latch)) {}
  ~LatchReply() override { latch_->open(); }

  void give(std::any /*value*/) override { latch_->open(); }
  void refuse(const Error& /*error*/) override { latch_->open(); }

 private:
  std::shared_ptr<hal::Latch> latch_;
};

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
  return wrapped_.emplace(stage_.next_id(), wrapped).first->first;
}

std::shared_ptr<WrappedStreams::Wrapped> WrappedStreams::find(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = wrapped_.find(id);
  return found == wrapped_.end() ? nullptr : found->second;
}

void WrappedStreams::put_at_fence(Wrapped& native, uint64_t stream, const hal::Job& enqueue,
                                  const hal::Job& on_failure) {
  const Stage::Visit visit(stage_);
  if (!visit) fail(ErrorCode::NotFound, "the session has ended");
  std::shared_ptr<hal::Fence> fence = native.stream->fence();
  const uint64_t id = stage_.next_id();
  const auto passed = std::make_shared<hal::Latch>();
  Message end = Message::of<fb::Synchronize>(stream, 0, false);
  end.reply = std::make_shared<LatchReply>(passed);
  tell(Message::of<fb::Hold>(stream, id));
  enqueue();
  tell(std::move(end));
  native.watcher.post([this, fence = std::move(fence), id, passed, on_failure] {
    try {
      await(*fence, closing_);
    } catch (const Error& error) {
      stage_.log(LogLevel::Warning, error.within("the host's work on a wrapped stream").what());
      on_failure();
    }
    if (const Stage::Visit open(stage_); open) tell(Message::of<fb::Reached>(id));
    passed->wait();
  });
}

void WrappedStreams::link(uint64_t stream, uint64_t event, bool record) {
  const Stage::Visit visit(stage_);
  if (!visit) fail(ErrorCode::NotFound, "the session has ended");
  const std::shared_ptr<Wrapped> native_event = find(event);
  if (!native_event) return put(stream, [&] { tell(Message::of<fb::Synchronize>(stream, event, record)); }, [] {});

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
  stage_.ask(session_, Message::of<fb::Synchronize>(stream, event, false));
  if (*failed) fail(ErrorCode::DeviceFault, "the host's work on the stream failed");
}

void WrappedStreams::tell(Message&& message) { send(nullptr, session_, std::move(message)); }

void WrappedStreams::close() {
  std::map<uint64_t, std::shared_ptr<Wrapped>> dropped;  // dies after the lock
  const std::lock_guard lock(mutex_);
  closing_ = true;
  dropped.swap(wrapped_);
}

}  // namespace jumar::actors
