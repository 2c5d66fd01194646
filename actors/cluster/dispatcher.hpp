#pragma once

#include "actors/cluster/deployment.hpp"
#include "hal/device/fabric.hpp"

namespace jumar::actors {

/// The client's half of a node: it sends each errand along the least loaded route, and again along another when a node
/// on it is lost. An answer to an attempt that was given up is dropped.
class Dispatcher {
 public:
  Dispatcher(Peers& peers, StageHost& host, const SessionOptions& options, hal::Profile profile);

  Roster& roster() { return roster_; }

  void accept(const ErrandPtr& errand);
  void cancel(const ErrandPtr& errand);
  /// The graph has stopped, with no errand left.
  void withdraw(uint64_t graph);
  /// Takes Status, WantWeight, Deployed, Executed and Unreachable. False for any other.
  bool received(Connection from, Parcel& parcel);
  void lost(Connection connection, const std::string& reason);
  /// Starts all that can start. It follows every event.
  void advance();

 private:
  /// What a collective works on until every rank has come.
  struct Meeting {
    Kernel kernel;
    std::vector<Value> values;  // the last is its result
    std::shared_ptr<hal::Fabric::Ticket> ticket;
  };
  struct Attempt {
    ErrandPtr errand;
    Deployment* deployment = nullptr;
    Deployment::Route route;
    int credits = 1;
    size_t first_stage = 0;  // of its hops
    std::vector<Hop> hops;
    std::unique_ptr<Meeting> meeting;
  };

  void advance(Deployment& deployment);
  const Deployment::Route* choose(Deployment& deployment, const Errand& errand);
  void start(Deployment& deployment, const Deployment::Route& route, const ErrandPtr& errand);
  void send_on(uint64_t number, size_t first_stage, std::vector<Value> values);
  void executed(uint64_t number, const std::optional<Error>& error, std::vector<Value> values);
  void meet(uint64_t number, const StageCollective& collective, std::vector<Value> values);
  void met(uint64_t number);
  Attempt give_up(uint64_t number);
  void retry(uint64_t number, const std::string& reason);
  void retry_all(const std::function<bool(const Attempt&)>& affected, const std::string& reason);
  void fail_attempt(uint64_t number, const Error& error);
  void finish(const ErrandPtr& errand, std::optional<Error> error) const;

  Peers& peers_;
  Roster roster_;
  Deployment::Context context_;
  std::map<std::pair<uint64_t, Digest>, std::shared_ptr<Deployment>> deployments_;  // by graph and root
  std::map<uint64_t, Attempt> attempts_;
  std::map<DeviceRef, uint64_t> last_used_;
  std::shared_ptr<hal::Fabric> fabric_ = hal::make_fabric();
};

}  // namespace jumar::actors
