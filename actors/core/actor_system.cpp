#include "actors/core/actor_system.hpp"

#include <caf/actor_system_config.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/event_based_actor.hpp>

#include "actors/core/caf_scheduler.hpp"

// It never crosses the wire as a CAF value.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(jumar::actors::Message)

namespace jumar::actors {
namespace {

/// The CAF actor around each Actor.
class Shell final : public caf::event_based_actor {
 public:
  Shell(caf::actor_config& config, Actor* actor, Countdown* living)
      : event_based_actor(config), actor_(actor), living_(*living) {
    living_.add();
  }

  const char* name() const override { return "jumar"; }

  caf::behavior make_behavior() override {
    set_default_handler(caf::drop);
    return {[this](const Message& message) {
      if (!actor_->handle(message)) quit();
    }};
  }

  void on_exit() override {
    actor_.reset();
    living_.remove();
  }

 private:
  std::unique_ptr<Actor> actor_;
  Countdown& living_;
};

class ShellMailbox final : public Mailbox {
 public:
  ShellMailbox(std::string name, std::shared_ptr<Tap> tap, caf::actor shell)
      : Mailbox(std::move(name), std::move(tap)), shell_(std::move(shell)) {}

  void deliver(Message&& message) override {
    shell_->enqueue(caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, std::move(message)), nullptr);
  }

 private:
  caf::actor shell_;
};

}  // namespace

struct ActorSystem::State {
  hal::Executor& executor;
  caf::actor_system* system;
  Countdown living;
  Countdown turns;
  std::optional<caf::actor_system_config> config;
  std::optional<caf::actor_system> owned;
};

ActorSystem::ActorSystem(hal::Executor& executor, caf::actor_system* borrowed, const Configure& configure)
    : state_(new State{executor, borrowed}) {
  if (borrowed) return;
  caf::actor_system_config& config = state_->config.emplace();
  config.module_factories.emplace_back(
      [this](caf::actor_system& system) { return make_scheduler(system, state_->executor, state_->turns); });
  if (configure) configure(config);
  state_->system = &state_->owned.emplace(config);
  release_logger();
}

ActorSystem::~ActorSystem() = default;

Address ActorSystem::spawn(Stage& stage, std::unique_ptr<Actor> actor, std::string name, std::shared_ptr<Tap> tap) {
  Actor& state = *actor;
  caf::actor shell = state_->system->spawn<Shell, caf::hidden + caf::lazy_init>(actor.release(), &state_->living);
  release_logger();
  auto address = std::make_shared<ShellMailbox>(std::move(name), std::move(tap), std::move(shell));
  state.attach(stage, address);
  return address;
}

void ActorSystem::stop() {
  state_->living.wait(state_->executor);
  state_->owned.reset();
  state_->config.reset();
}

caf::actor_system& ActorSystem::system() const { return *state_->system; }

}  // namespace jumar::actors
