#include "actors/core/actor_system.hpp"

#include <caf/actor_system_config.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/event_based_actor.hpp>

#include "actors/core/caf_scheduler.hpp"
#include "messages/base/object_pool.hpp"

namespace jumar::actors {
namespace {

/// What CAF sees of a message. CAF must be able to copy it, and a Message can only be moved.
struct Delivery {
  Message* message;
};

}  // namespace
}  // namespace jumar::actors

// It never crosses the wire as a CAF value.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(jumar::actors::Delivery)

namespace jumar::actors {
namespace {

/// Room for a Message and CAF's own fields.
using ElementStorage = RawStorage<sizeof(Message) + 192>;
using ElementPool = ObjectPool<ElementStorage>;

/// CAF's mailbox element for one Message, in memory that its receiver recycles.
class MailboxElement final : public caf::mailbox_element,
                             caf::detail::tuple_vals_impl<caf::type_erased_tuple, Delivery> {
 public:
  MailboxElement(ElementPool& pool, ElementStorage* storage, Message&& message)
      : tuple_vals_impl(Delivery{&message_}), pool_(pool), storage_(storage), message_(std::move(message)) {}

  caf::type_erased_tuple& content() override { return *this; }
  const caf::type_erased_tuple& content() const override { return *this; }
  caf::message move_content_to_message() override { return copy_content_to_message(); }
  caf::message copy_content_to_message() const override { return caf::make_message(std::get<0>(data())); }

  void request_deletion(bool /*decremented*/) const noexcept override {
    ElementPool& pool = pool_;
    std::unique_ptr<ElementStorage> storage(storage_);
    this->~MailboxElement();
    pool.give_back(std::move(storage));
  }

 private:
  ElementPool& pool_;
  ElementStorage* storage_;  // where this object lies
  Message message_;
};

/// The CAF actor around each Actor.
class CafActor final : public caf::event_based_actor {
 public:
  CafActor(caf::actor_config& config, Actor* actor, Countdown* living)
      : event_based_actor(config), actor_(actor), living_(*living) {
    living_.add();
  }

  const char* name() const override { return "jumar"; }

  caf::behavior make_behavior() override {
    set_default_handler(caf::drop);
    return {[this](const Delivery& delivery) {
      if (!actor_->handle(*delivery.message)) quit();
      return caf::delegated<>();  // spares CAF the work of preparing a response
    }};
  }

  /// CAF empties the mailbox before it destroys the actor, so no element outlives the pool.
  void post(Message&& message) {
    static_assert(sizeof(MailboxElement) <= sizeof(ElementStorage));
    ElementStorage* storage = elements_.take().release();
    auto* element = new (storage) MailboxElement(elements_, storage, std::move(message));
    enqueue(caf::mailbox_element_ptr(element), nullptr);
  }

  void on_exit() override {
    actor_.reset();
    living_.remove();
  }

 private:
  ElementPool elements_;
  std::unique_ptr<Actor> actor_;
  Countdown& living_;
};

class CafMailbox final : public Mailbox {
 public:
  CafMailbox(std::string name, std::shared_ptr<Interceptor> interceptor, caf::actor actor)
      : Mailbox(std::move(name), std::move(interceptor)), actor_(std::move(actor)) {}

  void deliver(Message&& message) override {
    static_cast<CafActor*>(caf::actor_cast<caf::abstract_actor*>(actor_))->post(std::move(message));
  }

 private:
  caf::actor actor_;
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

Address ActorSystem::spawn(ActorContext& context, std::unique_ptr<Actor> actor, std::string name,
                           std::shared_ptr<Interceptor> interceptor) {
  Actor& state = *actor;
  caf::actor handle = state_->system->spawn<CafActor, caf::hidden + caf::lazy_init>(actor.release(), &state_->living);
  release_logger();
  auto address = std::make_shared<CafMailbox>(std::move(name), std::move(interceptor), std::move(handle));
  state.attach(context, address);
  return address;
}

void ActorSystem::stop() {
  state_->living.wait(state_->executor);
  state_->owned.reset();
  state_->config.reset();
}

caf::actor_system& ActorSystem::system() const { return *state_->system; }

}  // namespace jumar::actors
