#include "actors/scenario/cluster.hpp"

#include <fmt/format.h>

#include "actors/api/session_port.hpp"
#include "actors/scenario/router.hpp"

namespace jumar::actors {
namespace {

/// Longer than a node takes to notice that a client has gone.
constexpr std::chrono::seconds kNoticeTime{4};

/// One process's share of the seeded executor. While it is frozen, its jobs are withheld.
class ProcessExecutor final : public hal::Executor {
 public:
  explicit ProcessExecutor(hal::SeededExecutor& shared) : shared_(shared) {}

  void freeze() { frozen_ = true; }
  void thaw() {
    frozen_ = false;
    // They are posted as callbacks, because those keep their order.
    for (hal::Job& job : std::exchange(withheld_, {})) post_callback(std::move(job));
  }

  void post(hal::Job job) override { shared_.post(gated(std::move(job))); }
  void post_slow(hal::Job job) override { shared_.post_slow(gated(std::move(job))); }
  void post_callback(hal::Job job) override { shared_.post_callback(gated(std::move(job))); }
  hal::Duration now() const override { return shared_.now(); }
  hal::TimerId after(hal::Duration delay, hal::Job job) override { return shared_.after(delay, gated(std::move(job))); }
  bool cancel(hal::TimerId timer) override { return shared_.cancel(timer); }
  void lend(const hal::Job& start, hal::Latch& done) override { shared_.lend(start, done); }
  hal::Workers& workers() override { return shared_.workers(); }
  void begin_work() override { shared_.begin_work(); }
  bool should_yield() override { return shared_.should_yield(); }
  void yield(hal::Duration modelled, hal::Job rest) override { shared_.yield(modelled, gated(std::move(rest))); }

 private:
  hal::Job gated(hal::Job job) {
    return [this, job = std::move(job)] {
      if (frozen_) {
        withheld_.push_back(job);
      } else {
        job();
      }
    };
  }

  hal::SeededExecutor& shared_;
  bool frozen_ = false;
  std::vector<hal::Job> withheld_;
};

}  // namespace

struct SimulatedCluster::Node {
  explicit Node(hal::SeededExecutor& shared) : executor(shared) {}

  ProcessExecutor executor;
  std::shared_ptr<Router> router = std::make_shared<Router>(executor, [] {});
  std::optional<Session> session;
};

SimulatedCluster::SimulatedCluster(hal::SeededExecutor& executor, const SessionOptions& client,
                                   std::shared_ptr<hal::Faults> faults)
    : executor_(executor),
      options_{.device_memory = client.device_memory, .strict = true, .seed = client.seed},
      faults_(std::move(faults)) {
  for (const std::string& name : client.nodes) {
    if (!nodes_.contains(name)) start(name);
  }
}

SimulatedCluster::~SimulatedCluster() {
  for (const auto& [name, node] : nodes_) end(name);
  executor_.settle();
  for (const auto& node : ended_) node->router->forget_ended();
}

std::shared_ptr<Link> SimulatedCluster::client_link() { return nodes_.empty() ? nullptr : network_.link_at("client"); }

void SimulatedCluster::start(const std::string& name) {
  const auto node = nodes_[name] = std::make_shared<Node>(executor_);
  const std::shared_ptr<Link> link = network_.link_at(name);
  const Environment environment{.executor = &node->executor, .interceptor = node->router, .link = link};
  node->session.emplace(std::make_shared<SessionPort>(options_, environment, faults_, Serving()));
  link->listen(name);
}

SimulatedCluster::Node& SimulatedCluster::find(const std::string& name) {
  const auto found = nodes_.find(name);
  if (found == nodes_.end() || !found->second) fail(ErrorCode::InvalidArgument, "there is no running node '{}'", name);
  return *found->second;
}

void SimulatedCluster::end(const std::string& name) {
  const std::shared_ptr<Node> node = std::exchange(nodes_.at(name), nullptr);
  if (!node) return;
  network_.kill(name);
  node->executor.thaw();
  ended_.push_back(node);
  node->session->finalize();
}

void SimulatedCluster::inject(const Fault& fault) {
  Node& node = find(fault.node);
  switch (fault.kind) {
    case Fault::Kind::NodeCutOff:
      if (!fault.peer.empty() && fault.peer != "client") find(fault.peer);
      return network_.cut(fault.node, fault.peer);
    case Fault::Kind::NodeFreezes: node.executor.freeze(); return network_.cut(fault.node, {});
    case Fault::Kind::NodeDrains:
      node.executor.thaw();
      node.session->port()->drain();
      return end(fault.node);
    default: return end(fault.node);
  }
}

void SimulatedCluster::clear_faults(bool restart) {
  network_.heal();
  for (const auto& [name, node] : nodes_) {
    if (node) node->executor.thaw();
    if (!node && restart) start(name);
  }
}

std::vector<std::string> SimulatedCluster::finish() {
  std::vector<std::string> violations;
  if (!nodes_.empty()) executor_.advance(kNoticeTime);
  for (const auto& [name, node] : nodes_) {
    if (!node) continue;
    const DeviceStatus device = node->session->devices().at(0);
    if (device.loaded_plans > 0 || device.used_bytes > 0) {
      violations.push_back(fmt::format("with its client gone, node {} holds {} plans and {} bytes", name,
                                       device.loaded_plans, device.used_bytes));
    }
    end(name);
  }
  for (const auto& node : ended_) {
    for (const std::string& violation : node->router->violations()) violations.push_back("on a node, " + violation);
  }
  return violations;
}

}  // namespace jumar::actors
