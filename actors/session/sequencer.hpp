#pragma once

#include <set>

#include "actors/session/turns.hpp"
#include "actors/session/variables.hpp"

namespace jumar::actors {

/// The session actor's order of all that shares a variable, a host's stream or an event.
class Sequencer {
 public:
  /// Run, Cancel, Done, SetVariable, GetVariable, Synchronize, Hold, Reached or Shutdown.
  void receive(Stage& stage, const Address& session, const Message& message);

 private:
  void enter(uint64_t ticket, const Message& message);
  void claim_for(const Message& message);
  void claim_for(const RequestState& request);
  void take_turn(const Address& session, uint64_t ticket, const Message& message);
  void cancel(const Address& session, const RequestPtr& request);
  void finish(RequestState& request);

  std::pmr::unsynchronized_pool_resource memory_;
  Turns turns_{&memory_};
  std::pmr::unordered_map<uint64_t, Message> waiting_{&memory_};  // by ticket
  std::vector<Turns::Claim> claims_;                              // scratch
  std::set<uint64_t> holds_;  // tickets that keep a wrapped stream until the host's own work there has ended
  bool closing_ = false;
  Variables variables_;
};

}  // namespace jumar::actors
