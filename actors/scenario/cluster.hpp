#pragma once

#include <jumar/simulation.hpp>

#include "actors/scenario/network.hpp"
#include "hal/device/faults.hpp"

namespace jumar::actors {

/// The nodes that a simulated session names. Each is a serving session with one simulated device, on the same thread.
class SimulatedCluster {
 public:
  SimulatedCluster(hal::SeededExecutor& executor, const SessionOptions& client, std::shared_ptr<hal::Faults> faults);
  ~SimulatedCluster();

  SimulatedNetwork& network() { return network_; }
  /// Null without nodes.
  std::shared_ptr<Link> client_link();

  void inject(const Fault& fault);
  /// Thaws and reconnects every node, and with `restart` starts anew those that have gone.
  void clear_faults(bool restart);
  /// Once the client has left: ends the nodes, and lists what went wrong on them or was left behind.
  std::vector<std::string> finish();

 private:
  struct Node;

  void start(const std::string& name);
  Node& find(const std::string& name);
  void end(const std::string& name);

  hal::SeededExecutor& executor_;
  SessionOptions options_;
  std::shared_ptr<hal::Faults> faults_;
  SimulatedNetwork network_{executor_};
  std::map<std::string, std::shared_ptr<Node>> nodes_;  // null for one that has gone
  std::vector<std::shared_ptr<Node>> ended_;            // their last jobs may still be queued
};

}  // namespace jumar::actors
