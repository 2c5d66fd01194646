#pragma once

#include <deque>
#include <mutex>

#include <jumar/generator.hpp>

#include "actors/core/context.hpp"

namespace jumar::actors {

/// The host's end of one conversation: the tokens that have come and were not taken yet. Thread-safe.
class TokenQueue : public std::enable_shared_from_this<TokenQueue> {
 public:
  /// It counts in `unfinished` until its conversation has ended.
  TokenQueue(std::shared_ptr<ActorContext> context, Address generator, std::shared_ptr<std::atomic<int>> unfinished);

  uint64_t conversation() const { return conversation_; }
  /// The address to start the conversation from. If its last holder drops it too soon, the conversation ends.
  Address make_listener();

  /// Waits for a token or for the end. False if `timeout` passed first.
  bool wait(std::optional<hal::Duration> timeout);
  void when_ready(hal::Job callback);
  /// Waits for the next token. At the end it gives nothing, or throws the conversation's error.
  std::optional<Token> take();
  void cancel();
  std::optional<FinishReason> finish_reason() const;

 private:
  class Listener;
  using LatchPtr = std::shared_ptr<hal::Latch>;

  void add(const fb::GeneratedFields& generated, std::optional<Error> error);
  void stop_waiting(const LatchPtr& latch);
  /// Needs the mutex.
  bool is_ready() const { return ended_ || !tokens_.empty(); }

  const std::shared_ptr<ActorContext> context_;
  const Address generator_;
  const std::shared_ptr<std::atomic<int>> unfinished_;
  const uint64_t conversation_;

  mutable std::mutex mutex_;
  std::deque<Token> tokens_;
  bool ended_ = false;
  std::optional<FinishReason> finish_reason_;
  std::optional<Error> error_;
  std::vector<LatchPtr> waiters_;
  std::vector<hal::Job> callbacks_;
};

}  // namespace jumar::actors
