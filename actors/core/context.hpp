#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include <jumar/options.hpp>

#include "actors/core/actor_system.hpp"
#include "actors/core/shared_alarm.hpp"

namespace jumar::actors {

class Link;
class WrappedStreams;

/// What a host, a test or a scenario lends to a session. The executor and the system must outlive the session.
struct Environment {
  hal::Executor* executor = nullptr;
  caf::actor_system* system = nullptr;
  std::shared_ptr<Interceptor> interceptor;
  std::shared_ptr<Link> link;
  /// A pool that other sessions use too. Without it or an executor, the session makes a pool of its own.
  std::shared_ptr<hal::Executor> shared_pool;
};

/// An answer whose kind the compiler knows.
template <class Body>
class Answer {
 public:
  explicit Answer(Message message) : message_(std::move(message)) {}

  const Body& body() const { return message_.body<Body>(); }
  PayloadOf<Body> take_payload() { return std::move(message_.payload<Body>()); }

 private:
  Message message_;
};

/// What all actors of a session run on: its threads, its clock, its ids and its log. Thread-safe. Handles and futures
/// keep the object alive after close() has ended its threads.
class ActorContext : public std::enable_shared_from_this<ActorContext> {
 public:
  /// Keeps close() waiting while a host's thread uses the executor or sends a message. It is false if the session has
  /// already begun to close, and the thread must then do neither.
  class KeepOpen {
   public:
    explicit KeepOpen(ActorContext& context) : context_(context), open_(context.users_.fetch_add(1) >= 0) {}
    KeepOpen(const KeepOpen&) = delete;
    ~KeepOpen() {
      const bool closing = context_.users_.fetch_sub(1) < 0;
      if (closing) context_.users_.notify_all();
    }
    explicit operator bool() const { return open_; }

   private:
    ActorContext& context_;
    bool open_;
  };

  ActorContext(const SessionOptions& options, Environment environment);

  hal::Executor& executor() const { return executor_; }
  SharedAlarm& alarm() const { return *alarm_; }
  /// The link to other nodes, or null for a session that has none. close() ends it.
  std::shared_ptr<Link>& link() { return link_; }
  /// Set once, when the session's actor exists.
  std::shared_ptr<WrappedStreams>& wrapped_streams() { return wrapped_streams_; }
  Address spawn(std::string name, std::unique_ptr<Actor> actor);
  /// Counts from 1, for requests, graphs and all else that messages name.
  uint64_t next_id() { return ids_.fetch_add(1, std::memory_order_relaxed) + 1; }
  void log(LogLevel level, std::string_view text) const;

  /// For a host's thread: sends a question, and lends the thread to the session until the answer comes. Throws the
  /// error that the receiver refuses with, or NotFound if the receiver has stopped.
  template <IsQuestion Question, class... Payload>
  Answer<AnswerTo<Question>> ask(const Address& to, const Fields<Question>& fields = {}, Payload&&... payload) {
    Message question = Message::of<Question>(fields, std::forward<Payload>(payload)...);
    return Answer<AnswerTo<Question>>(await_answer(to, std::move(question)));
  }

  /// Runs a host's function after those given before it, away from actors and kernels.
  void call_back(hal::Job job);
  bool in_callback() const { return calling_thread_ == std::this_thread::get_id(); }

  /// Call it once every actor has been told to stop. It waits for the actors and the callbacks, and then ends the
  /// threads. A callback cannot wait for its own thread, so from a callback the threads end in the background.
  void close();
  /// Whether every actor has stopped.
  bool has_stopped() const { return stopped_; }

 private:
  /// Added to `users_` to make it negative.
  static constexpr int kClosing = -(1 << 30);

  Message await_answer(const Address& to, Message&& question);
  void end_threads();

  std::function<void(LogLevel, std::string_view)> log_;
  std::shared_ptr<Interceptor> interceptor_;
  std::unique_ptr<hal::Executor> pool_;
  hal::Executor& executor_;
  std::shared_ptr<SharedAlarm> alarm_ = std::make_shared<SharedAlarm>(executor_);
  ActorSystem system_;
  std::shared_ptr<Link> link_;
  std::shared_ptr<WrappedStreams> wrapped_streams_;
  std::atomic<uint64_t> ids_ = 0;
  std::atomic<int> users_ = 0;  // counts KeepOpen objects
  std::atomic<bool> stopped_ = false;
  std::atomic<std::thread::id> calling_thread_;
  std::shared_ptr<ActorContext> kept_for_ever_;  // see close()
};

/// Where a host's thread finds the answer to one question.
struct AnswerSlot {
  hal::Latch filled;
  std::optional<Message> answer;  // stays empty if the receiver dropped the question
};

/// An address to send one question from. It fills `slot` when it is answered, or when its last holder lets go of it.
Address make_asker(std::shared_ptr<AnswerSlot> slot);

}  // namespace jumar::actors
