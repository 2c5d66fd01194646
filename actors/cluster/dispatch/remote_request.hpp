#pragma once

#include "actors/core/payloads.hpp"
#include "actors/core/ready_queue.hpp"
#include "actors/graph/definition.hpp"

namespace jumar::actors {

class Deployment;

/// The node actor's record of a request, from its Dispatch to its Dispatched.
struct RemoteRequest {
  Address graph;
  fb::DispatchFields fields;
  RemoteOperands operands;
  Urgency urgency;
  Deployment* deployment = nullptr;

  // It is in its deployment's queue, or it has an attempt.
  std::optional<ReadyQueue<RemoteRequest*>::Place> queue_place;
  uint64_t attempt = 0;
  int losses = 0;  // attempts that were lost with a node

  /// False if it only waits until the model is on the nodes.
  bool runs() const { return fields.goal == fb::Goal::Run; }
  bool uses_variables() const { return !operands.definition->variables().empty(); }
};

}  // namespace jumar::actors
