#pragma once

#include "actors/graph/request_table.hpp"

namespace jumar::actors {

/// Hands a graph's requests to the node actor, which runs them on the cluster.
class RemoteRequests {
 public:
  RemoteRequests(GraphContext& graph, RequestTable& requests) : graph_(graph), requests_(requests) {}

  /// Copies the inputs first, because an attempt on a node that is lost may outlive the request.
  void start(GraphRequest& request);
  void inputs_copied(GraphRequest& request, Values inputs);
  /// Takes Dispatched.
  void returned(Message& message);

 private:
  GraphContext& graph_;
  RequestTable& requests_;
};

}  // namespace jumar::actors
