#pragma once

#include <atomic>
#include <thread>

#include <jumar/options.hpp>

#include "actors/core/actor_system.hpp"

namespace jumar::actors {

class Link;
class WrappedStreams;

/// What a host, a test or a scenario lends to a session. The executor and the system must outlive it.
struct Surroundings {
  hal::Executor* executor = nullptr;
  caf::actor_system* system = nullptr;
  std::shared_ptr<Tap> tap;
  std::shared_ptr<Link> link;
};

/// Where a session's actors run. Handles and futures keep the object alive after close() has ended its threads.
class Stage : public std::enable_shared_from_this<Stage> {
 public:
  /// Holds close() back while a host's thread uses the executor or sends. False once the stage is closing.
  class Visit {
   public:
    explicit Visit(Stage& stage) : stage_(stage), open_(stage.visitors_.fetch_add(1) >= 0) {}
    Visit(const Visit&) = delete;
    ~Visit() {
      if (stage_.visitors_.fetch_sub(1) < 0) stage_.visitors_.notify_all();
    }
    explicit operator bool() const { return open_; }

   private:
    Stage& stage_;
    bool open_;
  };

  Stage(const SessionOptions& options, Surroundings surroundings);

  hal::Executor& executor() const { return executor_; }
  /// To other nodes; null for a session that has none. close() ends it.
  std::shared_ptr<Link>& link() { return link_; }
  /// Set once, when the session's actor exists.
  std::shared_ptr<WrappedStreams>& wrapped_streams() { return wrapped_streams_; }
  Address spawn(std::string name, std::unique_ptr<Actor> actor);
  /// Counts from 1, for requests, graphs and all else that messages name.
  uint64_t next_id() { return ids_.fetch_add(1, std::memory_order_relaxed) + 1; }
  void log(LogLevel level, std::string_view text) const;

  /// Sends from the host, and lends the calling thread until the reply comes. Throws what the receiver refuses with.
  std::any ask(const Address& to, Message&& message);
  /// Runs a host's function after those given before it, away from actors and kernels.
  void call_back(hal::Job job);
  bool in_callback() const { return calling_thread_ == std::this_thread::get_id(); }

  /// Once every actor has been told to stop: waits for them and for the callbacks, then ends the threads. A callback
  /// cannot wait for its own thread, so from there this happens in the background.
  void close();
  bool has_stopped() const { return stopped_; }

 private:
  static constexpr int kClosing = -(1 << 30);

  void end_threads();

  std::function<void(LogLevel, std::string_view)> log_;
  std::shared_ptr<Tap> tap_;
  std::unique_ptr<hal::Executor> pool_;
  hal::Executor& executor_;
  ActorSystem system_;
  std::shared_ptr<Link> link_;
  std::shared_ptr<WrappedStreams> wrapped_streams_;
  std::atomic<uint64_t> ids_ = 0;
  std::atomic<int> visitors_ = 0;
  std::atomic<bool> stopped_ = false;  // whether every actor has
  std::atomic<std::thread::id> calling_thread_;
};

}  // namespace jumar::actors
