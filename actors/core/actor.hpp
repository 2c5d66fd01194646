#pragma once

#include <memory>
#include <string>

#include "actors/core/message.hpp"

namespace jumar::actors {

class Stage;

/// Sees every message of a session, for tests and scenarios.
class Tap {
 public:
  virtual ~Tap() = default;
  /// Takes over the delivery, and owes a call of `to->deliver`.
  virtual void carry(const Address& to, Message message) = 0;
  /// Called before the handler. What it throws counts as the handler's.
  virtual void observe(const Mailbox& receiver, const Message& message) = 0;
  /// A handler threw, and no host waits for its reply.
  virtual void crashed(const Mailbox& receiver, const Error& error) = 0;
};

/// Where an actor's messages go. Those of one sender arrive in order. A stopped actor's are dropped.
class Mailbox {
 public:
  Mailbox(std::string name, std::shared_ptr<Tap> tap) : name_(std::move(name)), tap_(std::move(tap)) {}
  virtual ~Mailbox() = default;

  const std::string& name() const { return name_; }
  Tap* tap() const { return tap_.get(); }
  virtual void deliver(Message&& message) = 0;

 private:
  std::string name_;
  std::shared_ptr<Tap> tap_;
};

/// Any thread may call it.
inline void send(Address from, const Address& to, Message&& message) {
  message.sender = std::move(from);
  if (Tap* tap = to->tap()) return tap->carry(to, std::move(message));
  to->deliver(std::move(message));
}

/// State that one thread at a time works on, message by message. No handler blocks. A slow job that an actor starts may
/// outlive it, so it captures addresses and values, and answers by message.
class Actor {
 public:
  virtual ~Actor() = default;

  void attach(Stage& stage, Address self);
  /// One turn. False once the actor has quit.
  bool handle(const Message& message);

 protected:
  virtual void receive(const Message& message) = 0;
  /// A handler threw, and no host waits for its reply.
  virtual void crashed(const Error& error);

  Stage& stage() const { return *stage_; }
  const Address& self() const { return self_; }
  void tell(const Address& to, Message&& message) const { send(self_, to, std::move(message)); }
  /// The actor is destroyed after this turn.
  void quit() { running_ = false; }
  [[noreturn]] void unexpected(const Message& message) const;

 private:
  Stage* stage_ = nullptr;
  Address self_;
  bool running_ = true;
};

}  // namespace jumar::actors
