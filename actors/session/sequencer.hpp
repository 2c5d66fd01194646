#pragma once

#include "actors/graph/request_state.hpp"
#include "actors/session/turns.hpp"

namespace jumar::actors {

/// The session actor's variables, and the order of all that shares a variable, a host's stream or an event.
class Sequencer {
 public:
  /// Run, Cancel, Done, SetVariable, GetVariable or Synchronize.
  void receive(Stage& stage, const Address& session, const Message& message);

 private:
  void enter(const Address& session, const RequestPtr& request);
  void cancel(const Address& session, const RequestPtr& request);
  void read_variables(RequestState& request) const;
  void write_variables(RequestState& request);
  /// Answers the host with what `action` gives, at the turn of `claims`.
  void answer_in_turn(uint64_t ticket, std::vector<Turns::Claim> claims, ReplyPtr reply,
                      std::function<std::any()> action);

  Turns turns_;
  std::map<std::string, Value> variables_;
};

}  // namespace jumar::actors
