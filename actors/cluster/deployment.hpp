#pragma once

#include <list>

#include "actors/cluster/errand.hpp"
#include "actors/cluster/roster.hpp"
#include "actors/cluster/stage_host.hpp"
#include "actors/cluster/wire.hpp"
#include "runtime/pipeline/stages.hpp"

namespace jumar::actors {

/// One model's stages, and the devices that hold them.
class Deployment : public std::enable_shared_from_this<Deployment> {
 public:
  struct Context {
    Peers& peers;
    Roster& roster;
    StageHost& host;
    hal::Profile profile;  // for modelled costs
    bool pipeline = false;
  };
  /// A device for each stage.
  using Route = std::vector<DeviceRef>;

  Deployment(Context& context, const Errand& first);

  /// Follows the roster, cutting the model again and deploying as need be. Stages change only while `idle`.
  void arrange(bool idle);
  /// Those whose every stage is loaded.
  const std::vector<Route>& routes() const { return routes_; }
  /// Whether more routes are on their way.
  bool is_pending() const { return pending_; }
  /// Why there is no route, and none pending.
  Error obstacle() const;

  /// What follows stage `stage` in place of the next hop, if anything.
  const StageCollective* collective_after(size_t stage) const;
  bool has_collectives() const { return has_collectives_; }
  Hop hop(const Route& route, size_t stage) const;
  /// Requests that one route holds at once.
  int credits() const;

  /// False if the stage is not this deployment's.
  bool deployed(int seat, const fb::Deployed& answer);
  bool send_weight(int seat, const fb::WantWeight& wish);
  void forget(int seat);
  void withdraw();

  std::list<ErrandPtr> queue;
  std::map<DeviceRef, int> in_flight;  // by a route's first device
  int attempts = 0;
  std::optional<hal::Duration> blocked_since;

 private:
  struct StageModel {
    uint64_t id = 0;
    Model model;
    GraphOptions options;
    Tensor exported;
    std::vector<ConstantPtr> weights;
  };
  struct Cut {
    std::vector<uint64_t> memories;  // of the pipeline's devices; none for a whole model
    std::vector<StageModel> stages;
    std::vector<StageCollective> collectives;
    std::optional<Error> error;
  };
  struct Placement {
    uint64_t ticket = 0;  // 0 until it is loaded
    std::optional<Error> error;
  };
  using Place = std::pair<int, uint64_t>;  // seat and stage

  void start_cut(std::vector<uint64_t> memories);
  const Placement& place(int seat, const StageModel& stage);
  void undeploy(const Place& place);

  Context& context_;
  std::shared_ptr<const GraphDefinition> definition_;
  Region region_;
  std::vector<Value> example_;
  uint64_t weight_bytes_;
  bool has_collectives_;

  std::optional<Cut> cut_;
  bool cutting_ = false;
  std::map<Place, Placement> placements_;
  std::vector<Route> routes_;
  bool pending_ = false;
  std::optional<Error> refusal_;
};

}  // namespace jumar::actors
