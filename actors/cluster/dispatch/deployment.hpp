#pragma once

#include "actors/cluster/dispatch/remote_request.hpp"
#include "actors/cluster/host/stage_host.hpp"
#include "actors/cluster/membership/roster.hpp"
#include "runtime/pipeline/stages.hpp"

namespace jumar::actors {

/// A model cut into stages. It is the payload of ModelCut.
struct ModelStages {
  struct Stage {
    Model model;
    GraphOptions options;
    Tensor exported;  // the ONNX file without its large weights; empty if the session has no other nodes
    std::vector<ConstantPtr> weights;
  };

  std::vector<Stage> stages;
  std::vector<StageCollective> collectives;
};

/// One model's stages, and the devices that hold them.
class Deployment {
 public:
  /// What all deployments of a node share.
  struct Shared {
    Peers& peers;
    Roster& roster;
    StageHost& host;
    hal::Profile profile;  // for modelled costs
    bool pipeline = false;
  };
  /// A device for each stage.
  using Route = std::vector<DeviceRef>;

  /// The inputs of `first` are the example that the stages are balanced for.
  Deployment(Shared& shared, const RemoteOperands& first);

  uint64_t id() const { return id_; }

  /// Follows the roster, cutting the model again and deploying stages as need be. Stages change only while `idle`.
  void arrange(bool idle);
  /// The routes whose every stage is loaded.
  const std::vector<Route>& routes() const { return routes_; }
  /// Whether more routes are on their way.
  bool is_pending() const { return pending_; }
  /// Why there is no route, and none is pending.
  Error obstacle() const;

  /// The collective that follows `stage` in place of the next hop, or null.
  const StageCollective* collective_after(size_t stage) const;
  bool has_collectives() const { return has_collectives_; }
  fb::HopFields hop(const Route& route, size_t stage) const;
  /// How many requests one route holds at once.
  int credits() const;

  /// Takes ModelCut.
  void cut_ended(Message& message);
  /// These two return false if the stage is not this deployment's.
  bool deployed(int member, const fb::Deployed& answer);
  bool read_weight(int member, const fb::WantWeight& wanted);
  /// The member was lost, with all its stages.
  void forget(int member);
  void withdraw();

 private:
  /// A stage on one member.
  struct Copy {
    uint64_t ticket = 0;  // 0 until it is loaded
    std::optional<Error> error;
  };
  using MemberAndStage = std::pair<int, uint64_t>;

  std::vector<uint64_t> choose_devices(std::vector<DeviceRef>& devices) const;
  std::vector<Route> wanted_routes(const std::vector<DeviceRef>& devices) const;
  void start_cut(std::vector<uint64_t> memories);
  const Copy& deploy(int member, size_t stage);
  void undeploy(MemberAndStage key);

  Shared& shared_;
  uint64_t id_;
  DefinitionPtr definition_;
  Region region_;
  Values example_;
  uint64_t weight_bytes_;
  bool has_collectives_;

  // The latest cut.
  std::optional<std::vector<uint64_t>> cut_for_;  // the memories of a pipeline's devices; empty for a whole model
  bool cutting_ = false;
  std::shared_ptr<const ModelStages> cut_;
  std::vector<uint64_t> stage_ids_;
  std::optional<Error> cut_error_;

  std::map<MemberAndStage, Copy> copies_;
  std::vector<Route> routes_;
  bool pending_ = false;
  std::optional<Error> refusal_;
};

}  // namespace jumar::actors
