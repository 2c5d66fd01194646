#include "actors/cluster/node_actor.hpp"

#include "actors/cluster/dispatcher.hpp"
#include "runtime/onnx/load/model_state.hpp"

namespace jumar::actors {
namespace {

class NodeActor final : public Actor, Peers::Listener {
 public:
  NodeActor(SessionOptions options, DeviceTable devices, std::shared_ptr<Link> link, Serving serving)
      : options_(std::move(options)),
        devices_(std::move(devices)),
        link_(std::move(link)),
        serving_(std::move(serving)) {}

 private:
  void receive(const Message& message) override {
    switch (message.kind()) {
      case fb::Body::Start:
        start(*message.cargo<Address>());
        message.reply->give();
        break;
      case fb::Body::Dispatch: dispatcher_->accept(message.cargo<Errand>()); break;
      case fb::Body::Cancel: dispatcher_->cancel(message.cargo<Errand>()); break;
      case fb::Body::Drained: dispatcher_->withdraw(message.body<fb::Drained>().graph()); break;
      case fb::Body::Inspect: inspections_.push_back(message.reply); break;
      case fb::Body::Drain: drains_.push_back(message.reply); break;
      case fb::Body::Tick: tick(); break;
      case fb::Body::Stop: return stop();
      case fb::Body::LinkAccepted:
      case fb::Body::LinkFrame:
      case fb::Body::LinkLost:
      case fb::Body::LocalParcel:
      case fb::Body::Resume: peers_->receive(message); break;
      default: unexpected(message);
    }
    dispatcher_->advance();
    if (!inspections_.empty() && dispatcher_->roster().has_tried_all()) {
      for (const ReplyPtr& reply : std::exchange(inspections_, {})) reply->give(dispatcher_->roster().statuses());
    }
    if (!drains_.empty() && host_->drain()) {
      for (const ReplyPtr& reply : std::exchange(drains_, {})) reply->give();
    }
  }

  void start(Address session) {
    peers_.emplace(stage(), self(), link_.get(), static_cast<Peers::Listener&>(*this));
    host_.emplace(*peers_, std::move(session), devices_, serving_.load, serving_.advertise);
    dispatcher_.emplace(*peers_, *host_, options_, *devices_[0]->target().profile);
    host_->greeted(kSelf);
    if (link_) await_tick();
  }

  void await_tick() {
    timer_ = stage().executor().after(kTick, [node = self()] { send(nullptr, node, Message::of<fb::Tick>()); });
  }

  void tick() {
    await_tick();
    peers_->tick();
    host_->tick();
    dispatcher_->roster().tick();
  }

  void stop() {
    if (timer_ != 0) stage().executor().cancel(timer_);
    peers_->close_all();
    quit();
  }

  void greeted(Connection connection) override { host_->greeted(connection); }

  void received(Connection connection, Parcel parcel) override {
    if (host_->received(connection, parcel) || dispatcher_->received(connection, parcel)) return;
    fail(ErrorCode::InvalidArgument, "it broke the protocol: {} is not for a node",
         fb::EnumNameBody(parcel.message.kind()));
  }

  void lost(Connection connection, const std::string& reason) override {
    if (!dispatcher_->roster().seat_of(connection)) stage().log(LogLevel::Info, "a peer left: " + reason);
    host_->lost(connection, reason);
    dispatcher_->lost(connection, reason);
  }

  SessionOptions options_;
  DeviceTable devices_;
  std::shared_ptr<Link> link_;
  Serving serving_;
  std::optional<Peers> peers_;
  std::optional<StageHost> host_;
  std::optional<Dispatcher> dispatcher_;
  hal::TimerId timer_ = 0;
  std::vector<ReplyPtr> inspections_;
  std::vector<ReplyPtr> drains_;
};

}  // namespace

bool may_distribute(const SessionOptions& options) {
  return !options.nodes.empty() || options.distribute == "pipeline" ||
         (options.device_memory > 0 && !options.devices.empty());
}

bool distributes(const SessionOptions& options, const DeviceTable& devices, const Model& model) {
  if (!options.nodes.empty()) return true;
  const frontend::SourceGraph& graph = *model.state().graph;
  return may_distribute(options) && devices.size() > 1 && !has_collectives(graph) &&
         (options.distribute == "pipeline" || weight_bytes(graph) > options.device_memory);
}

std::unique_ptr<Actor> make_node_actor(SessionOptions options, DeviceTable devices, std::shared_ptr<Link> link,
                                       Serving serving) {
  return std::make_unique<NodeActor>(std::move(options), std::move(devices), std::move(link), std::move(serving));
}

}  // namespace jumar::actors
