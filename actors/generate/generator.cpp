#include <jumar/generator.hpp>

#include "actors/generate/generator_port.hpp"
#include "actors/generate/token_queue.hpp"

namespace jumar {

Conversation& Conversation::operator=(Conversation&& other) noexcept {
  const Conversation old(std::exchange(queue_, std::move(other.queue_)));
  return *this;
}

Conversation::~Conversation() {
  if (queue_) queue_->cancel();
}

std::optional<Token> Conversation::next() { return queue_->take(); }
bool Conversation::wait_for(std::chrono::nanoseconds timeout) const { return queue_->wait(timeout); }
void Conversation::when_ready(std::function<void()> callback) const { queue_->when_ready(std::move(callback)); }
void Conversation::cancel() const { queue_->cancel(); }
std::optional<FinishReason> Conversation::finish_reason() const { return queue_->finish_reason(); }

Generator::Generator(const std::string& folder, SessionOptions session_options, const GeneratorOptions& options) {
  auto own_session = std::make_unique<Session>(std::move(session_options));
  Session& session = *own_session;
  port_ = std::make_unique<actors::GeneratorPort>(session, std::move(own_session), folder, options);
}

Generator::Generator(Session& session, const std::string& folder, const GeneratorOptions& options)
    : port_(std::make_unique<actors::GeneratorPort>(session, nullptr, folder, options)) {}

Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

Conversation Generator::generate(std::span<const int32_t> prompt, const GenerateOptions& options) const {
  return port_->generate(prompt, options);
}

int64_t Generator::context_length() const { return port_->context_length(); }
int64_t Generator::vocabulary_size() const { return port_->vocabulary_size(); }
const std::vector<int32_t>& Generator::stop_tokens() const { return port_->stop_tokens(); }
bool Generator::has_encoder() const { return port_->has_encoder(); }
GeneratorCounters Generator::counters() const { return port_->counters(); }
void Generator::close() { port_->close(); }

}  // namespace jumar
