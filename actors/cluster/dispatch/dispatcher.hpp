#pragma once

#include <unordered_map>

#include "actors/cluster/dispatch/deployment.hpp"
#include "actors/cluster/dispatch/rendezvous.hpp"

namespace jumar::actors {

/// The client's half of a node. It sends each request along the least loaded route, and again along another when a
/// node on that route is lost. An answer to an attempt that was given up is dropped.
class Dispatcher {
 public:
  Dispatcher(Peers& peers, StageHost& host, const SessionOptions& options, hal::Profile profile);

  Roster& roster() { return roster_; }

  /// Takes Dispatch, Cancel, Drained, ModelCut, WeightRead and CollectiveEnded.
  void receive(Message& message);
  /// Takes Status, WantWeight, Deployed, Executed and Unreachable from a peer. Returns false for any other kind.
  bool received(Connection from, Received& received);
  void lost(Connection connection, const std::string& reason);
  /// Starts all that can start. Call it after every message.
  void advance();

 private:
  /// A deployment, and the requests that wait for it or run on it.
  struct Service {
    Service(Deployment::Shared& shared, const RemoteOperands& first) : deployment(shared, first) {}

    Deployment deployment;
    ReadyQueue<RemoteRequest*> queue;
    std::map<DeviceRef, int> credits_taken;  // by a route's first device
    int attempts = 0;
    std::optional<hal::Duration> blocked_since;  // while it has requests and no route
  };
  /// One try at running a request.
  struct Attempt {
    RemoteRequest* request = nullptr;
    Deployment::Route route;
    int credits = 1;         // 0 if it has the route's extra credit
    size_t first_stage = 0;  // of its hops
    /// The hops up to the next collective or the end. None while it is at a collective.
    std::vector<fb::HopFields> hops;
  };
  using ServiceKey = std::pair<uint64_t, Digest>;  // a graph's number, and the key of its root

  static ServiceKey key_of(const RemoteRequest& request);
  Service& service_of(const RemoteRequest& request) { return services_.at(key_of(request)); }

  void accept(Message& message);
  void cancel(uint64_t request);
  void withdraw(uint64_t graph);
  void send_weight(Message& message);
  void enqueue(RemoteRequest& request);
  void dequeue(RemoteRequest& request);

  void advance(Service& service);
  void fail_if_blocked(Service& service);
  bool try_to_start(Service& service, RemoteRequest& request);
  bool try_to_pass_long_requests(Service& service);
  bool can_leave_queue(Service& service, const RemoteRequest& request);
  bool may_use(const Service& service, const RemoteRequest& request, const Deployment::Route& route) const;
  const Deployment::Route* choose_route(Service& service, const RemoteRequest& request);
  void start(Service& service, RemoteRequest& request, Deployment::Route route, int credits);
  void send_to_nodes(uint64_t number, size_t first_stage, Values values);

  void executed(int member, Received& received);
  void unreachable(int member, const fb::Unreachable& report);
  void start_collective(uint64_t number, const StageCollective& collective, Values values);
  void collective_ended(Message& message);

  RemoteRequest& end_attempt(uint64_t number);
  void retry(uint64_t number, const std::string& reason);
  void retry_all(const std::function<bool(const Attempt&)>& affected, const std::string& reason);
  void fail_attempt(uint64_t number, const Error& error);
  void finish(RemoteRequest& request, const std::optional<Error>& error, Values outputs = {});

  Peers& peers_;
  Roster roster_;
  Deployment::Shared shared_;
  std::map<ServiceKey, Service> services_;
  std::unordered_map<uint64_t, RemoteRequest> requests_;
  std::map<uint64_t, Attempt> attempts_;
  std::map<DeviceRef, uint64_t> latest_attempt_;  // by a route's first device
  std::shared_ptr<Rendezvous> rendezvous_ = std::make_shared<Rendezvous>();
};

}  // namespace jumar::actors
