#pragma once

#include <set>

#include "actors/cluster/membership/peers.hpp"
#include "actors/core/stop_token.hpp"
#include "actors/device/device_table.hpp"
#include "actors/graph/port.hpp"

namespace jumar::actors {

/// The serving half of a node. It loads the stages that clients deploy as graphs of its own session, runs them, and
/// passes their outputs on. All that a client has deployed lasts only as long as its connection.
class StageHost {
 public:
  StageHost(Peers& peers, Address session, DeviceTable devices, LoadOptions load, std::string advertised);

  /// Takes WeightHashed, StageImported, GraphAdded, GraphRemoved and Done.
  void receive(Message& message);
  /// Takes Deploy, Weight, Undeploy, Execute and Abandon from a peer. Returns false for any other kind.
  bool received(Connection from, Received& received);
  void lost(Connection connection, const std::string& reason);

  /// Sends the peer this node's status, unless the peer knows it already.
  void send_status(Connection connection);
  void send_status_to_all();

  /// Deploys a stage of this node's own session, which needs no export. It is answered as Deploy is.
  void deploy_local(uint64_t stage, const std::string& id, const Model& model, GraphOptions options);
  /// Asks clients to leave. Returns true once they all have.
  bool drain();

 private:
  using Ticket = uint64_t;

  struct HostedStage {
    Connection client = kSelf;
    uint64_t stage = 0;  // the client's number for it
    std::string id;
    GraphOptions options;

    // While its weights arrive.
    Tensor model;
    std::vector<Digest> keys;
    std::vector<ConstantPtr> weights;
    size_t next_weight = 0;  // to ask for
    int weights_awaited = 0;

    // Once it is a graph.
    PortPtr port;
    uint64_t graph = 0;
  };
  /// A request to one of the graphs.
  struct Execution {
    fb::ExecuteFields order;  // its first hop is this one
    Connection client = kSelf;
    Address entry;  // for Cancel
    std::shared_ptr<StopToken> stop_token;

    const fb::HopFields& hop() const { return order.hops.front(); }
  };
  /// A connection that outputs were passed on by.
  struct Forwarding {
    uint64_t node = 0;
    std::set<Connection> clients;  // whose outputs they were
  };

  void deploy(Connection from, Received& received);
  void ask_for_weights(Ticket ticket);
  void take_weight(Connection from, Received& received);
  void weight_hashed(Message& message);
  void import_stage(Ticket ticket, std::function<Model()> load);
  void stage_imported(Message& message);
  void graph_added(Message& message);
  void fail_stage(Ticket ticket, const Error& error);
  void undeploy(Connection from, uint64_t stage);
  void remove(Ticket ticket);
  void trim_if_unused();

  void execute(Received& received);
  void abandon(Connection from, const fb::Abandon& abandon);
  void cancel(uint64_t request, const Execution& execution);
  void done(Message& message);
  void answer(Connection client, uint64_t attempt, const std::optional<Error>& error, Values outputs = {});

  HostedStage* find(Ticket ticket);
  const Actor& node() const { return peers_.node(); }

  Peers& peers_;
  Address session_;
  DeviceTable devices_;
  LoadOptions load_;
  std::string advertised_;
  bool draining_ = false;

  std::map<Ticket, HostedStage> stages_;
  std::map<Digest, std::weak_ptr<const Constant>> weights_;
  std::map<uint64_t, Execution> executions_;                  // by request
  std::map<std::pair<Ticket, uint64_t>, uint64_t> requests_;  // by ticket and attempt
  std::map<Connection, std::string> statuses_sent_;           // the bytes of the last Status that each peer got
  std::map<Connection, Forwarding> forwardings_;
};

}  // namespace jumar::actors
