#include "actors/generate/token_queue.hpp"

#include <algorithm>

namespace jumar::actors {

class TokenQueue::Listener final : public Mailbox {
 public:
  explicit Listener(std::shared_ptr<TokenQueue> queue) : Mailbox("host", nullptr), queue_(std::move(queue)) {}
  ~Listener() override { queue_->add({}, Error(ErrorCode::Cancelled, "the generator was closed")); }

  void deliver(Message&& message) override {
    queue_->add(message.fields<fb::Generated>(), error_in(message.body<fb::Generated>()));
  }

 private:
  std::shared_ptr<TokenQueue> queue_;
};

TokenQueue::TokenQueue(std::shared_ptr<ActorContext> context, Address generator,
                       std::shared_ptr<std::atomic<int>> unfinished)
    : context_(std::move(context)),
      generator_(std::move(generator)),
      unfinished_(std::move(unfinished)),
      conversation_(context_->next_id()) {}

Address TokenQueue::make_listener() { return std::make_shared<Listener>(shared_from_this()); }

void TokenQueue::add(const fb::GeneratedFields& generated, std::optional<Error> error) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  for (size_t index = 0; index < generated.tokens.size(); ++index) {
    Token& token = tokens_.emplace_back(Token{.id = generated.tokens[index]});
    if (generated.log_probabilities.empty()) continue;
    token.log_probability = generated.log_probabilities[index];
    const size_t count = generated.alternatives.size() / generated.tokens.size();
    for (const fb::Alternative& other : std::span(generated.alternatives).subspan(index * count, count)) {
      token.alternatives.push_back({other.token(), other.log_probability()});
    }
  }
  if (generated.finish == fb::Finish::Stop) finish_reason_ = FinishReason::Stop;
  if (generated.finish == fb::Finish::Length) finish_reason_ = FinishReason::Length;
  error_ = std::move(error);
  ended_ = finish_reason_ || error_;
  if (ended_) --*unfinished_;

  for (const LatchPtr& waiter : std::exchange(waiters_, {})) waiter->open();
  for (hal::Job& callback : std::exchange(callbacks_, {})) context_->call_back(std::move(callback));
}

bool TokenQueue::wait(std::optional<hal::Duration> timeout) {
  const auto latch = std::make_shared<hal::Latch>();
  {
    const std::lock_guard lock(mutex_);
    if (is_ready() || (timeout && timeout->count() <= 0)) return is_ready();
    waiters_.push_back(latch);
  }
  if (const ActorContext::KeepOpen open(*context_); open) {
    hal::Executor& executor = context_->executor();
    const auto give_up = [self = shared_from_this(), latch] { self->stop_waiting(latch); };
    const hal::TimerId timer = timeout ? executor.after(*timeout, give_up) : 0;
    executor.lend([] {}, *latch);
    if (timer != 0) executor.cancel(timer);
  } else {
    latch->wait();  // the generator has stopped, so the end is on its way
  }
  const std::lock_guard lock(mutex_);
  return is_ready();
}

void TokenQueue::stop_waiting(const LatchPtr& latch) {
  const std::lock_guard lock(mutex_);
  if (std::erase(waiters_, latch) > 0) latch->open();
}

void TokenQueue::when_ready(hal::Job callback) {
  hal::Job guarded = [context = context_, callback = std::move(callback)] {
    try {
      callback();
    } catch (...) {
      context->log(LogLevel::Warning, current_error().within("a callback of a conversation threw").what());
    }
  };
  const ActorContext::KeepOpen open(*context_);
  std::unique_lock lock(mutex_);
  if (!open) {  // the session has no threads left
    lock.unlock();
    wait(std::nullopt);
    guarded();
  } else if (is_ready()) {
    context_->call_back(std::move(guarded));
  } else {
    callbacks_.push_back(std::move(guarded));
  }
}

std::optional<Token> TokenQueue::take() {
  std::unique_lock lock(mutex_);

  while (!is_ready()) {
    lock.unlock();
    wait(std::nullopt);
    lock.lock();
  }
  if (tokens_.empty() && error_) throw Error(*error_);
  if (tokens_.empty()) return std::nullopt;
  Token token = std::move(tokens_.front());
  tokens_.pop_front();
  return token;
}

void TokenQueue::cancel() {
  if (const std::lock_guard lock(mutex_); ended_) return;
  const ActorContext::KeepOpen open(*context_);
  if (open) send(nullptr, generator_, Message::of<fb::Cancel>({.request = conversation_}));
}

std::optional<FinishReason> TokenQueue::finish_reason() const {
  const std::lock_guard lock(mutex_);
  return tokens_.empty() ? finish_reason_ : std::nullopt;
}

}  // namespace jumar::actors
