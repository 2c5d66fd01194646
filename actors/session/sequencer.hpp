#pragma once

#include <set>

#include "actors/graph/port.hpp"
#include "actors/session/turns.hpp"
#include "actors/session/variables.hpp"

namespace jumar::actors {

/// The part of the session actor that owns the variables, and orders all that shares a variable, a state, a rank, a
/// host's stream or an event.
class Sequencer {
 public:
  explicit Sequencer(const Actor& session) : session_(session) {}

  /// Takes a Run for `graph`. The request keeps its turn until its Done comes.
  void run(Message& message, std::shared_ptr<const GraphLink> graph);
  void cancel(const fb::Cancel& cancel);
  void done(Message& message);

  /// Takes SetVariable, GetVariable, Synchronize and the messages about states. Each is answered when its turn comes.
  void call(Message& message);

  void hold(const fb::Hold& hold);
  void reached(uint64_t fence);
  /// Ends every hold, since the session will not wait for the host's own work any more.
  void close();

  /// Starts all whose turn has come. Call it after each of the functions above.
  void take_turns();

 private:
  struct Request {
    Address caller;
    std::shared_ptr<const GraphLink> graph;
    fb::RunFields fields;
    RequestOperands operands;
    std::shared_ptr<const Root> root;
    bool is_at_graph = false;
  };

  void claim_for(const Request& request);
  void claim_for(const Message& call);
  void start(Request& request);
  void send_to_graph(Request& request);
  void carry_out(Message& call);

  const Actor& session_;
  std::pmr::unsynchronized_pool_resource memory_;
  Turns turns_{&memory_};
  std::pmr::unordered_map<uint64_t, Request> requests_{&memory_};  // by id, which is also the ticket
  std::unordered_map<uint64_t, Message> calls_;                    // by ticket
  std::vector<Turns::Claim> claims_;                               // reused for each ticket
  std::set<uint64_t> holds_;  // tickets that keep a wrapped stream until the host's own work there has ended
  bool closing_ = false;
  Variables variables_;
};

}  // namespace jumar::actors
