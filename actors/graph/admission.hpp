#pragma once

#include "actors/graph/port.hpp"

// How a host's thread, or another actor, starts a request on a graph.

namespace jumar::actors {

/// A Run that has not been sent yet. It must be sent, because its graph will not stop before it has come.
struct AdmittedRequest {
  std::shared_ptr<const GraphLink> link;
  fb::RunFields fields;
  RequestOperands operands;

  /// Where its Run and its Cancel go: to the session if it must wait for its turn there, or else to the graph.
  const Address& entry() const;
  /// Makes the graph answer with `error`, and run nothing.
  void reject(const Error& error) { fields.outcome = outcome_of(error); }
  bool is_rejected() const { return fields.outcome.type != fb::Outcome::NONE; }
  /// `caller` gets Done.
  void send(Address caller) {
    actors::send(std::move(caller), entry(), Message::of<fb::Run>(fields, std::move(operands)));
  }
};

/// Checks a request's inputs and buffers, and takes the buffers from `options`. A request that is wrong is rejected,
/// and must still be sent. Throws NotFound if the graph was removed. The timeout is left to the caller.
AdmittedRequest admit(GraphPort& port, Inputs inputs, RunOptions& options, fb::Goal goal = fb::Goal::Run);

}  // namespace jumar::actors
