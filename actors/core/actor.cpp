#include "actors/core/actor.hpp"

#include "actors/core/context.hpp"

namespace jumar::actors {

void Actor::attach(ActorContext& context, Address self) {
  context_ = &context;
  self_ = std::move(self);
}

bool Actor::handle(Message& message) {
  Interceptor* interceptor = self_->interceptor();
  try {
    if (interceptor != nullptr) interceptor->observe(*self_, message);
    receive(message);
  } catch (...) {
    const Error error = current_error();
    if (message.is_question() && message.sender) {
      refuse(message.sender, error);
    } else {
      if (interceptor != nullptr) interceptor->crashed(*self_, error);
      crashed(error);
    }
  }
  return running_;
}

void Actor::refuse(const Address& asker, const Error& error) const {
  if (asker) tell(asker, Message::of<fb::Refused>({.outcome = outcome_of(error)}));
}

void Actor::crashed(const Error& error) { context_->log(LogLevel::Warning, error.within(self_->name()).what()); }

void Actor::unexpected(const Message& message) const {
  fail(ErrorCode::Internal, "{} does not take {}", self_->name(), message.describe());
}

}  // namespace jumar::actors
