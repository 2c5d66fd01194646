#pragma once

#include <functional>

#include "actors/core/actor.hpp"
#include "hal/executor/executor.hpp"

namespace caf {
class actor_system;
class actor_system_config;
}  // namespace caf

namespace jumar::actors {

/// Hides CAF from the actors.
class ActorSystem {
 public:
  using Configure = std::function<void(caf::actor_system_config&)>;

  /// With `borrowed`, turns run on that system's scheduler. Without, it makes a system whose scheduler and clock are
  /// `executor`, and `configure` may add modules to it.
  ActorSystem(hal::Executor& executor, caf::actor_system* borrowed, const Configure& configure);
  /// Destroy it after the executor, whose threads may still be leaving a turn when stop() returns.
  ~ActorSystem();

  Address spawn(ActorContext& context, std::unique_ptr<Actor> actor, std::string name,
                std::shared_ptr<Interceptor> interceptor);
  /// Lends the calling thread until every actor has quit. It then ends the CAF system, unless that was borrowed.
  void stop();
  caf::actor_system& system() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace jumar::actors
