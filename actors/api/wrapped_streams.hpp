#pragma once

#include <map>
#include <mutex>

#include "actors/core/context.hpp"
#include "hal/device/native_stream.hpp"
#include "hal/executor/blocking_pool.hpp"

namespace jumar::actors {

/// The host's own CANN streams and events that a session has wrapped. Thread-safe.
///
/// What the session does on such a stream happens at a fence in it: the session's stream of that id is held until the
/// device reaches the fence, and the fence opens once the session's stream has passed the work.
class WrappedStreams {
 public:
  WrappedStreams(ActorContext& context, Address session) : context_(context), session_(std::move(session)) {}

  /// Both give an id, which is the same each time for one handle.
  uint64_t wrap_stream(void* stream) { return wrap(stream, false); }
  uint64_t wrap_event(void* event) { return wrap(event, true); }

  /// Calls `enqueue`, which sends work for the session's `stream`. If that is wrapped, the work takes its place among
  /// the host's, and `on_failure` is called in time if the work before it has failed. Throws without calling either.
  template <class Enqueue, class OnFailure>
  void put(uint64_t stream, const Enqueue& enqueue, const OnFailure& on_failure) {
    const std::shared_ptr<Wrapped> native = find(stream);
    if (!native) return enqueue();
    const std::lock_guard lock(native->mutex);
    put_at_fence(*native, stream, enqueue, on_failure);
  }
  /// These take any stream and any event, wrapped or not.
  void record(uint64_t stream, uint64_t event) { link(stream, event, true); }
  void wait(uint64_t stream, uint64_t event) { link(stream, event, false); }
  /// Waits for a stream or for an event. The other id is 0.
  void synchronize(uint64_t stream, uint64_t event);

  /// Once the actors have stopped: opens all fences, and lets go of the host's streams.
  void close();

 private:
  /// An event has a stream of its own, which carries its records and waits for streams that are not wrapped.
  struct Wrapped {
    void* handle = nullptr;
    bool is_event = false;
    std::unique_ptr<hal::NativeStream> stream;
    std::mutex mutex;
    hal::BlockingPool watcher{"jumar-fence", 1};
  };

  uint64_t wrap(void* handle, bool is_event);
  std::shared_ptr<Wrapped> find(uint64_t id);
  void link(uint64_t stream, uint64_t event, bool record);
  /// Needs the mutex of `native`.
  void put_at_fence(Wrapped& native, uint64_t stream, const hal::Job& enqueue, const hal::Job& on_failure);
  void tell(Message&& message);

  ActorContext& context_;
  const Address session_;
  std::atomic<bool> closing_ = false;
  std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Wrapped>> wrapped_;
};

}  // namespace jumar::actors
