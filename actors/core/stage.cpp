#include "actors/core/stage.hpp"

namespace jumar::actors {
namespace {

struct Answer {
  hal::Latch given;
  std::any value;
  std::optional<Error> error;
};

Error gone() { return {ErrorCode::NotFound, "the graph was removed, or its session has ended"}; }

class HostReply final : public Reply {
 public:
  explicit HostReply(std::shared_ptr<Answer> answer) : answer_(std::move(answer)) {}
  ~HostReply() override {
    if (answer_) refuse(gone());
  }

  void give(std::any value) override { settle(std::move(value), std::nullopt); }
  void refuse(const Error& error) override { settle({}, error); }

 private:
  void settle(std::any value, std::optional<Error> error) {
    const std::shared_ptr<Answer> answer = std::move(answer_);
    if (!answer) return;
    answer->value = std::move(value);
    answer->error = std::move(error);
    answer->given.open();
  }

  std::shared_ptr<Answer> answer_;
};

}  // namespace

Stage::Stage(const SessionOptions& options, Surroundings surroundings)
    : log_(options.log),
      tap_(std::move(surroundings.tap)),
      pool_(surroundings.executor ? nullptr : hal::make_thread_pool(options.threads)),
      executor_(pool_ ? *pool_ : *surroundings.executor),
      system_(executor_, surroundings.system, {}),
      link_(std::move(surroundings.link)) {}

Address Stage::spawn(std::string name, std::unique_ptr<Actor> actor) {
  return system_.spawn(*this, std::move(actor), std::move(name), tap_);
}

void Stage::log(LogLevel level, std::string_view text) const {
  try {
    if (log_) log_(level, text);
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it
  }
}

std::any Stage::ask(const Address& to, Message&& message) {
  const Visit visit(*this);
  if (!visit) throw gone();
  const auto answer = std::make_shared<Answer>();
  message.reply = std::make_shared<HostReply>(answer);
  executor_.lend([&] { send(nullptr, to, std::move(message)); }, answer->given);
  if (answer->error) throw Error(*answer->error);
  return std::move(answer->value);
}

void Stage::call_back(hal::Job job) {
  // It holds the stage, since a callback may destroy the session.
  executor_.post_callback([self = shared_from_this(), job = std::move(job)]() mutable {
    self->calling_thread_ = std::this_thread::get_id();
    std::exchange(job, nullptr)();
    self->calling_thread_ = std::thread::id();
  });
}

void Stage::close() {
  system_.stop();
  stopped_ = true;
  link_.reset();
  if (!in_callback()) return end_threads();
  if (pool_) std::thread([self = shared_from_this()] { self->end_threads(); }).detach();
}

void Stage::end_threads() {
  for (int left = visitors_.fetch_add(kClosing) + kClosing; left != kClosing; left = visitors_) visitors_.wait(left);
  hal::Latch called_all;
  executor_.lend([&] { executor_.post_callback([&] { called_all.open(); }); }, called_all);
  pool_.reset();
}

}  // namespace jumar::actors
