#include "actors/core/actor.hpp"

#include "actors/core/stage.hpp"

namespace jumar::actors {

void Actor::attach(Stage& stage, Address self) {
  stage_ = &stage;
  self_ = std::move(self);
}

bool Actor::handle(const Message& message) {
  try {
    if (Tap* tap = self_->tap()) tap->observe(*self_, message);
    receive(message);
  } catch (...) {
    if (self_->tap() && !message.reply) self_->tap()->crashed(*self_, current_error());
    message.reply ? message.reply->refuse(current_error()) : crashed(current_error());
  }
  return running_;
}

void Actor::crashed(const Error& error) { stage_->log(LogLevel::Warning, error.within(self_->name()).what()); }

void Actor::unexpected(const Message& message) const {
  fail(ErrorCode::Internal, "{} does not take {}", self_->name(), message.describe());
}

}  // namespace jumar::actors
