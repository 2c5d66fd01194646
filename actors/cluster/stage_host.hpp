#pragma once

#include <set>

#include <jumar/session.hpp>

#include "actors/cluster/peers.hpp"
#include "actors/session/session_actor.hpp"

namespace jumar::actors {

/// The serving half of a node: it loads the stages that clients deploy as graphs of its own session, runs them, and
/// passes their outputs on. All that a client deployed lasts only as long as its connection.
class StageHost {
 public:
  StageHost(Peers& peers, Address session, DeviceTable devices, LoadOptions load, std::string advertised);

  void greeted(Connection connection);
  /// Takes Deploy, Weight, Undeploy, Execute and Abandon. False for any other.
  bool received(Connection from, Parcel& parcel);
  void lost(Connection connection, const std::string& reason);
  /// Tells peers what has changed.
  void tick();

  /// A stage of this node's own session, which needs no export. It is answered as Deploy is.
  void deploy_local(uint64_t stage, const std::string& id, Model model, GraphOptions options);
  /// Asks clients to leave. True once they all have.
  bool drain();

 private:
  struct Hosted {
    Connection owner = kSelf;
    uint64_t stage = 0;  // the owner's name for it
    std::string id;
    GraphOptions options;
    Tensor model;
    std::vector<Digest> keys;
    std::vector<ConstantPtr> weights;
    size_t next_weight = 0;
    int weights_asked = 0;
    std::optional<Added> graph;
  };
  struct Running {
    Request request;
    Connection owner;
    int device;
  };
  using Ticket = uint64_t;

  void deploy(Connection from, const fb::Deploy& deploy, std::vector<Value>& values);
  void gather_weights(Ticket ticket);
  void take_weight(Connection from, const fb::Weight& weight, std::vector<Value>& values);
  void add_graph(Ticket ticket, std::function<Model()> load);
  void settle(Ticket ticket, std::optional<Added> graph, const std::optional<Error>& error);
  void remove(Ticket ticket);
  void execute(const Message& message, std::vector<Value> inputs);
  void executed(const Message& message, Result result);
  Hosted* find(Ticket ticket, std::optional<Connection> owner = {});
  Message status_for(Connection connection) const;

  Peers& peers_;
  Address session_;
  DeviceTable devices_;
  LoadOptions load_;
  std::string advertised_;
  bool draining_ = false;

  std::map<Ticket, Hosted> hosted_;
  std::map<Digest, std::weak_ptr<const Constant>> weights_;
  std::map<std::pair<Ticket, uint64_t>, Running> running_;  // by attempt
  std::map<Connection, std::string> told_;                  // the last status that each peer got
  /// For each connection that outputs went on by, its peer and the owners whose outputs they were.
  std::map<Connection, std::pair<uint64_t, std::set<Connection>>> forwarded_;
};

/// The options of a hosted graph, as Deploy carries them.
std::string encode_options(const GraphOptions& options);

}  // namespace jumar::actors
