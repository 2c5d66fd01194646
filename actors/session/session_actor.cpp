#include "actors/session/session_actor.hpp"

#include "actors/compile/job.hpp"
#include "actors/compile/pool.hpp"
#include "actors/graph/graph_actor.hpp"
#include "actors/session/sequencer.hpp"

namespace jumar::actors {
namespace {

class SessionActor final : public Actor {
 public:
  SessionActor(std::shared_ptr<CompileContext> compile_context, Cluster cluster)
      : compile_context_(std::move(compile_context)), cluster_(std::move(cluster)) {}

 private:
  /// A graph actor that has not stopped yet.
  struct Graph {
    std::shared_ptr<const GraphLink> link;
    PortPtr port;           // null once it is draining
    uint64_t admitted = 0;  // requests in all, known once it is draining
    int instances = 1;
    Address remover;  // waits for it to stop
  };

  void receive(Message& message) override {
    switch (message.kind()) {
      case fb::Body::Run: sequencer_.run(message, graphs_.at(message.body<fb::Run>().graph()).link); break;
      case fb::Body::Cancel: sequencer_.cancel(message.body<fb::Cancel>()); break;
      case fb::Body::Done: sequencer_.done(message); break;
      case fb::Body::Hold: sequencer_.hold(message.body<fb::Hold>()); break;
      case fb::Body::Reached: sequencer_.reached(message.body<fb::Reached>().fence()); break;
      case fb::Body::SetVariable:
      case fb::Body::GetVariable:
      case fb::Body::CreateState:
      case fb::Body::CopyState:
      case fb::Body::ResetState:
      case fb::Body::DropState:
      case fb::Body::Synchronize: sequencer_.call(message); break;
      case fb::Body::CompileSlice:
      case fb::Body::WorkerIdle:
      case fb::Body::WorkerCrashed: compilers().receive(message); break;
      case fb::Body::AddGraph: add(message); break;
      case fb::Body::FindGraph: find(message.body<fb::FindGraph>(), message.sender); break;
      case fb::Body::ListGraphs: list(message.sender); break;
      case fb::Body::ReplaceGraph: replace(message.body<fb::ReplaceGraph>(), message.sender); break;
      case fb::Body::RemoveGraph: remove(open_graph(message.body<fb::RemoveGraph>().graph()), message.sender); break;
      case fb::Body::Drained: drained(message.body<fb::Drained>().graph()); break;
      case fb::Body::Shutdown: shut_down(); break;
      default: unexpected(message);
    }
    sequencer_.take_turns();
    if (closing_ && graphs_.empty()) stop();
  }

  /// The workers start with the first compilation.
  CompilePool& compilers() {
    if (!compilers_) compilers_.emplace(*this, compile_context_);
    return *compilers_;
  }

  void add(Message& message) {
    if (closing_) fail(ErrorCode::NotFound, "the session has ended");
    const fb::AddGraphFields add = message.fields<fb::AddGraph>();
    const DefinitionPtr& definition = message.payload<fb::AddGraph>();
    const bool is_new = add.staged || !numbers_.contains(add.id);
    const Graph& graph = is_new ? spawn_graph(add, definition) : add_instance(add.id, *definition);
    answer<fb::AddGraph>(message.sender, {.ticket = add.ticket, .graph = graph.link->number, .is_new = is_new},
                         graph.port);
  }

  Graph& spawn_graph(const fb::AddGraphFields& add, const DefinitionPtr& definition) {
    const uint64_t number = context().next_id();
    const bool is_remote = cluster_.node && !add.local && cluster_.distributes(definition->model());
    const Address actor = context().spawn(
        "graph " + add.id,
        make_graph_actor(number, definition, self(), compile_context_->devices, is_remote ? cluster_.node : nullptr));
    const auto link = std::make_shared<const GraphLink>(number, definition, actor, self());
    if (!add.staged) numbers_[add.id] = number;
    return graphs_[number] = {link, std::make_shared<GraphPort>(add.id, context().shared_from_this(), link)};
  }

  Graph& add_instance(const std::string& id, const GraphDefinition& definition) {
    Graph& graph = graph_with_id(id);
    if (!graph.link->definition->same_model(definition)) {
      fail(ErrorCode::AlreadyExists, "the id '{}' has another model; replace it, or remove it first", id);
    }
    ++graph.instances;
    tell(graph.link->graph, Message::of<fb::SetInstances>({.count = graph.instances}));
    return graph;
  }

  Graph& graph_with_id(const std::string& id) {
    const auto found = numbers_.find(id);
    if (found == numbers_.end()) fail(ErrorCode::NotFound, "the session has no graph '{}'", id);
    return graphs_.at(found->second);
  }

  /// A graph that is not draining.
  Graph& open_graph(uint64_t number) {
    const auto found = graphs_.find(number);
    if (found == graphs_.end() || !found->second.port) fail(ErrorCode::NotFound, "the graph was removed");
    return found->second;
  }

  void find(const fb::FindGraph& question, const Address& asker) {
    answer<fb::FindGraph>(asker, {}, graph_with_id(question.id()->str()).port);
  }

  void list(const Address& asker) const {
    std::vector<PortPtr> ports;
    for (const auto& [id, number] : numbers_) ports.push_back(graphs_.at(number).port);
    answer<fb::ListGraphs>(asker, {}, std::move(ports));
  }

  /// The old graph's port leads to the new graph from now on, so that the host's handles follow.
  void replace(const fb::ReplaceGraph& question, const Address& asker) {
    Graph& next = open_graph(question.staged());
    Graph& old = graph_with_id(question.id()->str());
    old.admitted = old.port->redirect(next.port->redirect({})).admitted;
    next.port = std::move(old.port);
    next.instances = old.instances;
    numbers_[next.port->id] = question.staged();
    tell(next.link->graph, Message::of<fb::SetInstances>({.count = next.instances}));
    old.remover = asker;
    drain(old);
  }

  void remove(Graph& graph, const Address& asker) {
    const PortPtr port = std::move(graph.port);
    const auto id = numbers_.find(port->id);
    if (id != numbers_.end() && id->second == graph.link->number) numbers_.erase(id);
    graph.admitted = port->redirect({}).admitted;
    graph.remover = asker;
    drain(graph);
  }

  void drain(const Graph& graph) {
    tell(graph.link->graph, Message::of<fb::Drain>({.admitted = graph.admitted, .cancel = closing_}));
  }

  void drained(uint64_t number) {
    const Address remover = graphs_.at(number).remover;
    graphs_.erase(number);
    answer<fb::RemoveGraph>(remover);
  }

  /// Requests that wait for their turn follow the cancelled ones ahead of them, and their graphs end them at once.
  void shut_down() {
    closing_ = true;
    for (auto& [number, graph] : graphs_) {
      if (graph.port) {
        remove(graph, nullptr);
      } else {
        drain(graph);
      }
    }
    sequencer_.close();
  }

  void stop() {
    if (compilers_) compilers_->stop();
    if (cluster_.node) tell(cluster_.node, Message::of<fb::Stop>());
    for (const auto& device : compile_context_->devices) tell(device->actor, Message::of<fb::Stop>());
    quit();
  }

  std::shared_ptr<CompileContext> compile_context_;
  Cluster cluster_;
  std::optional<CompilePool> compilers_;
  Sequencer sequencer_{*this};
  std::map<uint64_t, Graph> graphs_;         // by number
  std::map<std::string, uint64_t> numbers_;  // by id
  bool closing_ = false;
};

}  // namespace

std::unique_ptr<Actor> make_session_actor(std::shared_ptr<CompileContext> compile_context, Cluster cluster) {
  return std::make_unique<SessionActor>(std::move(compile_context), std::move(cluster));
}

}  // namespace jumar::actors
