#include "actors/core/actor_system.hpp"

#include <caf/actor_system_config.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/event_based_actor.hpp>

#include "actors/core/caf_scheduler.hpp"
#include "actors/core/recycler.hpp"

// It never crosses the wire as a CAF value.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(jumar::actors::Message)

namespace jumar::actors {
namespace {

/// CAF's mailbox element for one Message, in memory that its receiver recycles.
class Letter final : public caf::mailbox_element, caf::detail::tuple_vals_impl<caf::type_erased_tuple, Message> {
 public:
  Letter(Recycler& recycler, Message&& message) : tuple_vals_impl(std::move(message)), recycler_(recycler) {}

  caf::type_erased_tuple& content() override { return *this; }
  const caf::type_erased_tuple& content() const override { return *this; }
  caf::message move_content_to_message() override { return copy_content_to_message(); }
  caf::message copy_content_to_message() const override { return caf::make_message(std::get<0>(data())); }

  void request_deletion(bool /*decremented*/) const noexcept override {
    Recycler& recycler = recycler_;
    this->~Letter();
    recycler.free(const_cast<Letter*>(this));
  }

 private:
  Recycler& recycler_;
};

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

  /// CAF empties the mailbox before it destroys the actor, so no letter outlives the recycler.
  void post(Message&& message) {
    auto* letter = new (letters_.allocate(sizeof(Letter))) Letter(letters_, std::move(message));
    enqueue(caf::mailbox_element_ptr(letter), nullptr);
  }

  void on_exit() override {
    actor_.reset();
    living_.remove();
  }

 private:
  Recycler letters_;
  std::unique_ptr<Actor> actor_;
  Countdown& living_;
};

class ShellMailbox final : public Mailbox {
 public:
  ShellMailbox(std::string name, std::shared_ptr<Tap> tap, caf::actor shell)
      : Mailbox(std::move(name), std::move(tap)), shell_(std::move(shell)) {}

  void deliver(Message&& message) override {
    static_cast<Shell*>(caf::actor_cast<caf::abstract_actor*>(shell_))->post(std::move(message));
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
