#pragma once

#include <memory>
#include <string>

#include "actors/core/message.hpp"

namespace jumar::actors {

class ActorContext;

/// Sees every message between a session's actors, for tests and scenarios.
class Interceptor {
 public:
  virtual ~Interceptor() = default;
  /// Takes over the delivery. It must call `to->deliver` sooner or later.
  virtual void carry(const Address& to, Message message) = 0;
  /// Called before the handler. An exception counts as one from the handler.
  virtual void observe(const Mailbox& receiver, const Message& message) = 0;
  /// A handler threw, and the message was not a question that could be refused.
  virtual void crashed(const Mailbox& receiver, const Error& error) = 0;
};

/// Takes the messages for an actor, or for a host that waits for an answer. Messages from one sender arrive in order.
/// Those for an actor that has stopped are dropped.
class Mailbox {
 public:
  Mailbox(std::string name, std::shared_ptr<Interceptor> interceptor)
      : name_(std::move(name)), interceptor_(std::move(interceptor)) {}
  virtual ~Mailbox() = default;

  const std::string& name() const { return name_; }
  Interceptor* interceptor() const { return interceptor_.get(); }
  virtual void deliver(Message&& message) = 0;

 private:
  std::string name_;
  std::shared_ptr<Interceptor> interceptor_;
};

/// Any thread may call it.
inline void send(Address from, const Address& to, Message&& message) {
  message.sender = std::move(from);
  if (Interceptor* interceptor = to->interceptor()) {
    interceptor->carry(to, std::move(message));
  } else {
    to->deliver(std::move(message));
  }
}

/// State that one thread at a time works on, message by message. No handler blocks, or does work that grows with a
/// tensor: actors/core/background.hpp takes such work.
class Actor {
 public:
  virtual ~Actor() = default;

  void attach(ActorContext& context, Address self);
  /// Handles one message. Returns false once the actor has quit.
  bool handle(Message& message);

  // For the actor itself, and the classes that it is made of.

  ActorContext& context() const { return *context_; }
  const Address& self() const { return self_; }
  void tell(const Address& to, Message&& message) const { send(self_, to, std::move(message)); }

  /// Answers a `Question`, unless its sender wants no answer.
  template <IsQuestion Question, class... Payload>
  void answer(const Address& asker, const Fields<AnswerTo<Question>>& fields = {}, Payload&&... payload) const {
    if (asker) tell(asker, Message::of<AnswerTo<Question>>(fields, std::forward<Payload>(payload)...));
  }
  void refuse(const Address& asker, const Error& error) const;

 protected:
  virtual void receive(Message& message) = 0;
  /// A handler threw, and the message was not a question that could be refused.
  virtual void crashed(const Error& error);

  /// The actor is destroyed after this message.
  void quit() { running_ = false; }
  [[noreturn]] void unexpected(const Message& message) const;

 private:
  ActorContext* context_ = nullptr;
  Address self_;
  bool running_ = true;
};

}  // namespace jumar::actors
