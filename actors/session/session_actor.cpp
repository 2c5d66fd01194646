#include "actors/session/session_actor.hpp"

#include "actors/compile/pool.hpp"
#include "actors/graph/graph_actor.hpp"
#include "actors/session/sequencer.hpp"

namespace jumar::actors {
namespace {

class SessionActor final : public Actor {
 public:
  SessionActor(DeviceTable devices, std::shared_ptr<Workshop> workshop, Cluster cluster)
      : devices_(std::move(devices)), workshop_(std::move(workshop)), cluster_(std::move(cluster)) {}

 private:
  /// A graph actor that has not stopped yet.
  struct Entry {
    std::shared_ptr<const GraphLink> link;
    PortPtr port;  // null once it is draining
    uint64_t admitted = 0;
    int instances = 1;
  };

  void receive(const Message& message) override {
    switch (message.kind()) {
      case fb::Body::Run:
      case fb::Body::Cancel:
      case fb::Body::Done:
      case fb::Body::SetVariable:
      case fb::Body::GetVariable:
      case fb::Body::Hold:
      case fb::Body::Reached:
      case fb::Body::Synchronize: return sequencer_.receive(stage(), self(), message);
      case fb::Body::CompileSlice:
      case fb::Body::WorkerIdle:
      case fb::Body::WorkerCrashed:
        if (!compilers_) compilers_.emplace(stage(), self(), workshop_);
        return compilers_->receive(message);
      case fb::Body::AddGraph:
        return message.reply->give(
            add(message.body<fb::AddGraph>().staged(), message.cargo<const GraphDefinition>(), message.sender));
      case fb::Body::FindGraph: return message.reply->give(find(message.body<fb::FindGraph>().id()->str()).port);
      case fb::Body::ListGraphs: return message.reply->give(ports());
      case fb::Body::ReplaceGraph: return replace(message.body<fb::ReplaceGraph>(), message.reply);
      case fb::Body::RemoveGraph: return remove(live(message.body<fb::RemoveGraph>().graph()), message.reply);
      case fb::Body::Drained: graphs_.erase(message.body<fb::Drained>().graph()); break;
      case fb::Body::Shutdown:
        shut_down();
        sequencer_.receive(stage(), self(), message);
        break;
      default: unexpected(message);
    }
    if (closing_ && graphs_.empty()) stop();
  }

  Added add(bool staged, const std::shared_ptr<const GraphDefinition>& definition, const Address& sender) {
    if (closing_) fail(ErrorCode::NotFound, "the session has ended");
    const std::string& id = definition->id();
    if (!staged && ids_.contains(id)) {
      Entry& entry = find(id);
      if (!entry.link->definition->same_model(*definition)) {
        fail(ErrorCode::AlreadyExists, "the id '{}' has another model; replace it, or remove it first", id);
      }
      tell(entry.link->graph, Message::of<fb::SetInstances>(++entry.instances));
      return {entry.port, entry.link->number, false};
    }
    const uint64_t number = stage().next_id();
    // The node actor adds the stages that it hosts, and those run here.
    const Address node =
        cluster_.node && sender != cluster_.node && cluster_.distributes(definition->model()) ? cluster_.node : nullptr;
    const Address graph =
        stage().spawn("graph " + id, std::make_unique<GraphActor>(number, definition, self(), devices_, node));
    const auto link = std::make_shared<const GraphLink>(number, definition, graph, self());
    const auto port = std::make_shared<GraphPort>(id, stage().shared_from_this(), link);
    graphs_[number] = {link, port};
    if (!staged) ids_[id] = number;
    return {port, number};
  }

  Entry& find(const std::string& id) {
    const auto found = ids_.find(id);
    if (found == ids_.end()) fail(ErrorCode::NotFound, "the session has no graph '{}'", id);
    return graphs_.at(found->second);
  }

  Entry& live(uint64_t number) {
    const auto found = graphs_.find(number);
    if (found == graphs_.end() || !found->second.port) fail(ErrorCode::NotFound, "the graph was removed");
    return found->second;
  }

  std::vector<PortPtr> ports() const {
    std::vector<PortPtr> ports;
    for (const auto& [id, number] : ids_) ports.push_back(graphs_.at(number).port);
    return ports;
  }

  void replace(const fb::ReplaceGraph& request, const ReplyPtr& reply) {
    Entry& next = live(request.staged());
    Entry& old = find(request.id()->str());
    old.admitted = old.port->redirect(next.port->redirect({})).admitted;
    next.port = std::move(old.port);
    next.instances = old.instances;
    ids_[next.port->id] = request.staged();
    tell(next.link->graph, Message::of<fb::SetInstances>(next.instances));
    drain(old, reply);
  }

  void remove(Entry& entry, const ReplyPtr& reply) {
    const auto id = ids_.find(entry.port->id);
    if (id != ids_.end() && id->second == entry.link->number) ids_.erase(id);
    entry.admitted = std::exchange(entry.port, nullptr)->redirect({}).admitted;
    drain(entry, reply);
  }

  void drain(const Entry& entry, const ReplyPtr& reply) {
    Message message = Message::of<fb::Drain>(entry.admitted, closing_);
    message.reply = reply;
    tell(entry.link->graph, std::move(message));
  }

  /// Requests that wait for their turn follow the cancelled ones ahead of them, and their graphs end them at once.
  void shut_down() {
    closing_ = true;
    for (auto& [number, entry] : graphs_) entry.port ? remove(entry, nullptr) : drain(entry, nullptr);
  }

  void stop() {
    if (compilers_) compilers_->stop();
    if (cluster_.node) tell(cluster_.node, Message::of<fb::Stop>());
    for (const auto& device : devices_) tell(device->actor, Message::of<fb::Stop>());
    quit();
  }

  DeviceTable devices_;
  std::shared_ptr<Workshop> workshop_;
  Cluster cluster_;
  std::optional<CompilePool> compilers_;
  Sequencer sequencer_;
  std::map<uint64_t, Entry> graphs_;
  std::map<std::string, uint64_t> ids_;
  bool closing_ = false;
};

}  // namespace

std::unique_ptr<Actor> make_session_actor(DeviceTable devices, std::shared_ptr<Workshop> workshop, Cluster cluster) {
  return std::make_unique<SessionActor>(std::move(devices), std::move(workshop), std::move(cluster));
}

}  // namespace jumar::actors
