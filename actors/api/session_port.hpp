#pragma once

#include <jumar/session.hpp>

#include "actors/cluster/node_actor.hpp"
#include "actors/core/context.hpp"
#include "actors/device/device_table.hpp"

namespace jumar::actors {

/// A session, as its host reaches it.
class SessionPort {
 public:
  /// `faults` go to every simulated device.
  explicit SessionPort(SessionOptions options, Environment environment = {}, std::shared_ptr<hal::Faults> faults = {},
                       std::optional<Serving> serving = {});

  const SessionOptions& options() const { return options_; }
  ActorContext& context() const { return *context_; }
  /// Throws once the session has ended.
  DeviceTable devices() const;
  const Address& session() const { return session_; }
  /// ActorContext::ask, for the session actor.
  template <class Question, class... Payload>
  Answer<AnswerTo<Question>> ask(const Fields<Question>& fields = {}, Payload&&... payload) const {
    return context_->ask<Question>(session_, fields, std::forward<Payload>(payload)...);
  }
  /// The devices of other nodes. It waits until each node has been tried once.
  std::vector<DeviceStatus> remote_devices() const;
  /// Throws if the session has only other nodes' devices, and can reach none.
  void require_devices() const;
  /// For a session that serves others: waits until its clients have left.
  void drain() const { context_->ask<fb::DrainNode>(node_); }
  /// Starts a generator actor, which is stopped when the session ends. Throws once it has.
  Address spawn_generator(std::string name, std::unique_ptr<Actor> actor);
  /// Only the first call does anything.
  void finalize();

 private:
  SessionOptions options_;
  std::shared_ptr<ActorContext> context_;
  Address session_;
  Address node_;  // null where no graph is distributed or hosted
  mutable std::mutex mutex_;
  DeviceTable devices_;
  std::vector<std::weak_ptr<Mailbox>> generators_;
};

}  // namespace jumar::actors
