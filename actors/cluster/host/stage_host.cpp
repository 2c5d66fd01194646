#include "actors/cluster/host/stage_host.hpp"

#include "actors/cluster/transport/stage_options.hpp"
#include "actors/core/background.hpp"
#include "actors/graph/admission.hpp"
#include "runtime/onnx/export/export.hpp"
#include "runtime/onnx/load/model_state.hpp"

namespace jumar::actors {
namespace {

/// Enough to keep a link busy, and few enough that requests pass between them.
constexpr int kWeightsAtOnce = 4;
/// The most that a client may ask for.
constexpr int kMaxInFlight = 64;

[[noreturn]] void fail_protocol(const char* what) {
  fail(ErrorCode::InvalidArgument, "it broke the protocol: {}", what);
}

Tensor take_only_tensor(Message& message) {
  const Values values = message.take_values();
  if (values.size() != 1 || values[0].kind != ValueKind::Tensor) fail_protocol("a tensor is missing");
  return values[0].tensor;
}

}  // namespace

StageHost::StageHost(Peers& peers, Address session, DeviceTable devices, LoadOptions load, std::string advertised)
    : peers_(peers),
      session_(std::move(session)),
      devices_(std::move(devices)),
      load_(std::move(load)),
      advertised_(std::move(advertised)) {}

void StageHost::receive(Message& message) {
  switch (message.kind()) {
    case fb::Body::WeightHashed: return weight_hashed(message);
    case fb::Body::StageImported: return stage_imported(message);
    case fb::Body::GraphAdded: return graph_added(message);
    case fb::Body::GraphRemoved: return trim_if_unused();
    default: return done(message);
  }
}

bool StageHost::received(Connection from, Received& received) {
  const Message& message = received.message;
  switch (message.kind()) {
    case fb::Body::Deploy: deploy(from, received); break;
    case fb::Body::Weight: take_weight(from, received); break;
    case fb::Body::Undeploy: undeploy(from, message.body<fb::Undeploy>().stage()); break;
    case fb::Body::Execute: execute(received); break;
    case fb::Body::Abandon: abandon(from, message.body<fb::Abandon>()); break;
    default: return false;
  }
  return true;
}

void StageHost::lost(Connection connection, const std::string& reason) {
  statuses_sent_.erase(connection);
  for (auto next = stages_.begin(); next != stages_.end();) {
    const auto stage = next++;
    if (stage->second.client == connection) remove(stage->first);
  }
  if (const auto entry = forwardings_.extract(connection)) {
    for (const Connection client : entry.mapped().clients) {
      peers_.send(client, Message::of<fb::Unreachable>({.node = entry.mapped().node, .reason = reason}));
    }
  }
  for (auto& [other, forwarding] : forwardings_) forwarding.clients.erase(connection);
}

StageHost::HostedStage* StageHost::find(Ticket ticket) {
  const auto found = stages_.find(ticket);
  return found == stages_.end() ? nullptr : &found->second;
}

// ---- Status

void StageHost::send_status(Connection connection) {
  fb::StatusFields status{.node = peers_.incarnation(), .address = advertised_, .draining = draining_};
  for (const std::shared_ptr<DeviceSlot>& device : devices_) {
    const hal::MemoryUse memory = device->current()->memory_use();
    status.devices.push_back({.name = device->options().name, .memory = memory.limit, .used = memory.weights});
  }
  for (const auto& [request, execution] : executions_) {
    if (execution.client != connection) ++status.devices[execution.hop().device].load;
  }
  Message message = Message::of<fb::Status>(status);
  std::string& known = statuses_sent_[connection];
  if (known == message.text_view()) return;
  known = message.text_view();
  peers_.send(connection, std::move(message));
}

void StageHost::send_status_to_all() {
  for (const auto& [connection, status] : statuses_sent_) send_status(connection);
}

bool StageHost::drain() {
  if (!draining_) {
    draining_ = true;
    send_status_to_all();
  }
  return stages_.empty() && executions_.empty();
}

// ---- Deploying

void StageHost::deploy(Connection from, Received& received) {
  const fb::DeployFields deploy = received.message.fields<fb::Deploy>();
  HostedStage stage{.client = from, .stage = deploy.stage, .id = deploy.id, .options = decode_options(*deploy.options)};
  stage.options.max_in_flight = std::min(stage.options.max_in_flight, kMaxInFlight);
  if (!received.no_room) stage.model = take_only_tensor(received.message);
  for (const fb::Key& key : deploy.weights) {
    stage.keys.push_back({key.low(), key.high()});
    // A weight that is here already is held at once, since the stage that has it may be about to go.
    const auto known = weights_.find(stage.keys.back());
    stage.weights.push_back(known == weights_.end() ? nullptr : known->second.lock());
  }
  const Ticket ticket = peers_.context().next_id();
  stages_.emplace(ticket, std::move(stage));
  if (received.no_room) return fail_stage(ticket, *received.no_room);
  ask_for_weights(ticket);
}

void StageHost::deploy_local(uint64_t stage, const std::string& id, const Model& model, GraphOptions options) {
  const Ticket ticket = peers_.context().next_id();
  stages_.emplace(ticket, HostedStage{.client = kSelf, .stage = stage, .id = id, .options = std::move(options)});
  import_stage(ticket, [model] { return model; });
}

/// Asks for the next few weights that the stage lacks, or imports the stage once it has them all.
void StageHost::ask_for_weights(Ticket ticket) {
  HostedStage& stage = stages_.at(ticket);
  for (; stage.next_weight < stage.keys.size() && stage.weights_awaited < kWeightsAtOnce; ++stage.next_weight) {
    if (stage.weights[stage.next_weight]) continue;
    ++stage.weights_awaited;
    peers_.send(stage.client,
                Message::of<fb::WantWeight>({.stage = stage.stage, .ticket = ticket, .index = stage.next_weight}));
  }
  if (stage.weights_awaited > 0) return;
  import_stage(ticket, [model = std::exchange(stage.model, {}), weights = stage.weights, load = load_] {
    return frontend::import_graph({model.data(), model.byte_size()}, weights, load);
  });
}

void StageHost::take_weight(Connection from, Received& received) {
  const fb::Weight& weight = received.message.body<fb::Weight>();
  const HostedStage* stage = find(weight.ticket());
  if (stage == nullptr || stage->client != from) return;
  if (const std::optional<Error> error = received.no_room ? received.no_room : error_in(weight)) {
    return fail_stage(weight.ticket(), *error);
  }
  run_in_background<fb::WeightHashed>(
      node(), node().self(), {.ticket = weight.ticket(), .index = weight.index()},
      [tensor = take_only_tensor(received.message)](JobResult<fb::WeightHashed>& result) {
        result.payload = Constant::of(tensor);
      });
}

void StageHost::weight_hashed(Message& message) {
  const fb::WeightHashed& hashed = message.body<fb::WeightHashed>();
  HostedStage* stage = find(hashed.ticket());
  if (stage == nullptr) return;
  if (const std::optional<Error> error = error_in(hashed)) return fail_stage(hashed.ticket(), *error);

  const ConstantPtr& weight = message.payload<fb::WeightHashed>();
  const uint64_t index = hashed.index();
  const bool is_awaited = index < stage->next_weight && !stage->weights[index];
  if (!is_awaited || stage->keys[index] != weight->key()) {
    return fail_stage(hashed.ticket(), {ErrorCode::InvalidModel, "a weight does not match its hash"});
  }
  stage->weights[index] = weight;
  weights_[weight->key()] = weight;
  --stage->weights_awaited;
  ask_for_weights(hashed.ticket());
}

void StageHost::import_stage(Ticket ticket, std::function<Model()> load) {
  const HostedStage& stage = stages_.at(ticket);
  auto work = [load = std::move(load), id = stage.id, options = stage.options,
               devices = devices_](JobResult<fb::StageImported>& result) {
    const Model model = load();
    for (const auto& device : devices) check_options(options.compile, *model.state().graph, device->target());
    result.payload = std::make_shared<const GraphDefinition>(id, model, options);
  };
  run_in_background<fb::StageImported>(node(), node().self(), {.ticket = ticket}, std::move(work));
}

void StageHost::stage_imported(Message& message) {
  const fb::StageImported& imported = message.body<fb::StageImported>();
  const HostedStage* stage = find(imported.ticket());
  if (stage == nullptr) return;
  if (const std::optional<Error> error = error_in(imported)) return fail_stage(imported.ticket(), *error);
  node().tell(session_,
              Message::of<fb::AddGraph>({.id = stage->id, .staged = true, .local = true, .ticket = imported.ticket()},
                                        std::move(message.payload<fb::StageImported>())));
}

void StageHost::graph_added(Message& message) {
  const fb::GraphAdded& added = message.body<fb::GraphAdded>();
  HostedStage* stage = find(added.ticket());
  if (stage == nullptr) return node().tell(session_, Message::of<fb::RemoveGraph>({.graph = added.graph()}));
  stage->port = std::move(message.payload<fb::GraphAdded>());
  stage->graph = added.graph();
  peers_.send(stage->client, Message::of<fb::Deployed>({.stage = stage->stage, .ticket = added.ticket()}));
}

void StageHost::fail_stage(Ticket ticket, const Error& error) {
  const HostedStage& stage = stages_.at(ticket);
  peers_.send(stage.client,
              Message::of<fb::Deployed>({.stage = stage.stage, .ticket = ticket, .outcome = outcome_of(error)}));
  remove(ticket);
}

void StageHost::undeploy(Connection from, uint64_t stage) {
  const auto found = std::ranges::find_if(
      stages_, [&](const auto& entry) { return entry.second.client == from && entry.second.stage == stage; });
  if (found != stages_.end()) remove(found->first);
}

void StageHost::remove(Ticket ticket) {
  const auto entry = stages_.extract(ticket);
  for (const auto& [request, execution] : executions_) {
    if (execution.hop().ticket == ticket) cancel(request, execution);
  }
  std::erase_if(weights_, [](const auto& weight) { return weight.second.expired(); });
  if (entry.mapped().port) node().tell(session_, Message::of<fb::RemoveGraph>({.graph = entry.mapped().graph}));
}

/// A node without stages gives its working memory back to the system.
void StageHost::trim_if_unused() {
  if (!stages_.empty()) return;
  for (const std::shared_ptr<DeviceSlot>& device : devices_) node().tell(device->actor, Message::of<fb::Trim>());
}

// ---- Running

void StageHost::execute(Received& received) {
  fb::ExecuteFields order = received.message.fields<fb::Execute>();
  if (order.hops.empty()) fail_protocol("a request has no route");
  const fb::HopFields here = order.hops.front();
  const HostedStage* stage = here.node == peers_.incarnation() ? find(here.ticket) : nullptr;
  // If the stage is gone, its client has left or has deployed the model anew, and waits for no answer.
  if (stage == nullptr || !stage->port) return;
  if (here.device < 0 || here.device >= std::ssize(devices_) || requests_.contains({here.ticket, order.attempt})) {
    fail_protocol("a request is repeated, or for no device");
  }
  if (received.no_room) return answer(stage->client, order.attempt, received.no_room);

  RunOptions options{.device = here.device, .priority = order.priority};
  std::optional<AdmittedRequest> request;
  try {
    request = admit(*stage->port, received.message.take_values(), options);
  } catch (const Error& session_ending) {
    return answer(stage->client, order.attempt, session_ending);
  }
  const uint64_t id = request->fields.request;
  request->operands.stop_token = std::make_shared<StopToken>();
  requests_[{here.ticket, order.attempt}] = id;
  executions_[id] = {std::move(order), stage->client, request->entry(), request->operands.stop_token};
  request->send(node().self());
}

void StageHost::abandon(Connection from, const fb::Abandon& abandon) {
  const uint64_t attempt = abandon.attempt();
  peers_.withdraw(from, [&](const Message& unsent) {
    return unsent.kind() == fb::Body::Executed && unsent.body<fb::Executed>().attempt() == attempt;
  });
  const auto request = requests_.find({abandon.ticket(), attempt});
  if (request == requests_.end()) return;
  const Execution& execution = executions_.at(request->second);
  if (execution.client == from) cancel(request->second, execution);
}

void StageHost::cancel(uint64_t request, const Execution& execution) {
  execution.stop_token->raise(fb::StopReason::Cancelled);
  node().tell(execution.entry, Message::of<fb::Cancel>({.request = request}));
}

void StageHost::done(Message& message) {
  const fb::Done& done = message.body<fb::Done>();
  const auto entry = executions_.extract(done.request());
  JUMAR_ASSERT(entry);
  Execution& execution = entry.mapped();
  fb::ExecuteFields& order = execution.order;
  const Ticket ticket = execution.hop().ticket;
  requests_.erase({ticket, order.attempt});
  const bool was_abandoned = execution.stop_token->error().has_value();
  if (was_abandoned) return;

  const std::optional<Error> error = error_of(done.failure());
  Values outputs = std::move(message.payload<fb::Done>().outputs);
  order.hops.erase(order.hops.begin());
  try {
    if (error || order.hops.empty()) return answer(execution.client, order.attempt, error, std::move(outputs));
    const fb::HopFields& next = order.hops.front();
    const Connection connection = peers_.reach(next.node, next.address);
    peers_.send(connection, Message::of<fb::Execute>(order, std::move(outputs)));
    if (connection == kSelf) return;
    forwardings_[connection].node = next.node;
    forwardings_[connection].clients.insert(execution.client);
  } catch (...) {
    answer(execution.client, order.attempt, current_error());
  }
}

void StageHost::answer(Connection client, uint64_t attempt, const std::optional<Error>& error, Values outputs) {
  peers_.send(client,
              Message::of<fb::Executed>({.attempt = attempt, .outcome = outcome_of(error)}, std::move(outputs)));
}

}  // namespace jumar::actors
