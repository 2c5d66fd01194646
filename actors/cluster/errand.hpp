#pragma once

#include "actors/core/actor.hpp"
#include "actors/graph/definition.hpp"

namespace jumar::actors {

struct RequestState;

/// A request that its graph has given to the node actor to run. It comes back with `outputs` or `error`.
struct Errand {
  std::shared_ptr<RequestState> request;  // the graph's still
  uint64_t id = 0;
  uint64_t graph_number = 0;
  Address graph;
  std::shared_ptr<const GraphDefinition> definition;
  Region region;
  bool runs = true;  // false if it only waits until the model is on the nodes
  std::optional<int> device;
  /// Copies, because a lost node's attempt may outlive the request.
  std::vector<Value> inputs;

  int losses = 0;
  std::vector<Value> outputs;
  std::optional<Error> error;
};

using ErrandPtr = std::shared_ptr<Errand>;

}  // namespace jumar::actors
