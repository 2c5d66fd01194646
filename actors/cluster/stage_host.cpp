#include "actors/cluster/stage_host.hpp"

#include "actors/cluster/wire.hpp"
#include "messages/plan/reflect.hpp"
#include "runtime/compile.hpp"
#include "runtime/onnx/export/export.hpp"
#include "runtime/onnx/load/model_state.hpp"

namespace jumar::actors {
namespace {

/// Enough to keep a link busy, and few enough that requests pass between them.
constexpr int kWeightsAtOnce = 4;
constexpr int kMaxInFlight = 64;

struct NoHooks {};

GraphOptions decode_options(std::string_view bytes) {
  reflect::Reader<NoHooks> reader{{}, bytes};
  auto options = reader.get<GraphOptions>();
  if (!options.variables.empty() || !options.gears.empty())
    fail(ErrorCode::InvalidArgument, "a stage has no variables or gears");
  options.max_in_flight = std::min(options.max_in_flight, kMaxInFlight);
  return options;
}

class ReplyByJob final : public Reply {
 public:
  using Then = std::function<void(std::any, std::optional<Error>)>;
  ReplyByJob(Address node, Then then) : node_(std::move(node)), then_(std::move(then)) {}

  void give(std::any value) override {
    Peers::resume(node_, [then = then_, value] { then(value, std::nullopt); });
  }
  void refuse(const Error& error) override {
    Peers::resume(node_, [then = then_, error] { then({}, error); });
  }

 private:
  Address node_;
  Then then_;
};

const Tensor& only_tensor(const std::vector<Value>& values) {
  if (values.size() != 1 || values[0].kind != ValueKind::Tensor)
    fail(ErrorCode::InvalidArgument, "it broke the protocol: a tensor is missing");
  return values[0].tensor;
}

}  // namespace

std::string encode_options(const GraphOptions& options) {
  reflect::Writer<NoHooks> writer;
  writer(options);
  return std::move(writer.bytes);
}

StageHost::StageHost(Peers& peers, Address session, DeviceTable devices, LoadOptions load, std::string advertised)
    : peers_(peers),
      session_(std::move(session)),
      devices_(std::move(devices)),
      load_(std::move(load)),
      advertised_(std::move(advertised)) {}

void StageHost::greeted(Connection connection) {
  const Message status = status_for(connection);
  const std::string bytes(status.bytes().begin(), status.bytes().end());
  if (std::exchange(told_[connection], bytes) != bytes) peers_.send(connection, status);
}

void StageHost::tick() {
  for (const auto& [connection, status] : told_) greeted(connection);
}

Message StageHost::status_for(Connection connection) const {
  std::vector<int> others(devices_.size());
  for (const auto& [key, running] : running_) others[running.device] += running.owner != connection ? 1 : 0;
  const auto write_offers = [&](flatbuffers::FlatBufferBuilder& builder) {
    std::vector<flatbuffers::Offset<fb::Offer>> offers;
    for (size_t index = 0; index < devices_.size(); ++index) {
      const hal::MemoryUse memory = devices_[index]->current()->memory_use();
      offers.push_back(fb::CreateOfferDirect(builder, devices_[index]->options().name.c_str(), memory.limit,
                                             memory.weights, others[index]));
    }
    return builder.CreateVector(offers);
  };
  return Message::of<fb::Status>(peers_.incarnation(), advertised_, draining_, write_offers);
}

bool StageHost::drain() {
  if (!std::exchange(draining_, true)) tick();
  return hosted_.empty() && running_.empty();
}

StageHost::Hosted* StageHost::find(Ticket ticket, std::optional<Connection> owner) {
  const auto found = hosted_.find(ticket);
  return found != hosted_.end() && owner.value_or(found->second.owner) == found->second.owner ? &found->second
                                                                                              : nullptr;
}

bool StageHost::received(Connection from, Parcel& parcel) {
  const Message& message = parcel.message;
  switch (message.kind()) {
    case fb::Body::Deploy: deploy(from, message.body<fb::Deploy>(), parcel.values); break;
    case fb::Body::Weight: take_weight(from, message.body<fb::Weight>(), parcel.values); break;
    case fb::Body::Execute: execute(message, std::move(parcel.values)); break;
    case fb::Body::Undeploy: {
      const auto found = std::ranges::find_if(hosted_, [&](const auto& entry) {
        return entry.second.owner == from && entry.second.stage == message.body<fb::Undeploy>().stage();
      });
      if (found != hosted_.end()) remove(found->first);
      break;
    }
    case fb::Body::Abandon: {
      const auto found = running_.find({message.body<fb::Abandon>().ticket(), message.body<fb::Abandon>().attempt()});
      if (found != running_.end() && found->second.owner == from) found->second.request.cancel();
      break;
    }
    default: return false;
  }
  return true;
}

void StageHost::lost(Connection connection, const std::string& reason) {
  told_.erase(connection);
  for (auto next = hosted_.begin(); next != hosted_.end();) {
    if (const auto entry = next++; entry->second.owner == connection) remove(entry->first);
  }
  if (const auto used = forwarded_.extract(connection)) {
    for (const Connection owner : used.mapped().second)
      peers_.send(owner, Message::of<fb::Unreachable>(used.mapped().first, reason));
  }
  for (auto& [other, used] : forwarded_) used.second.erase(connection);
}

void StageHost::deploy(Connection from, const fb::Deploy& deploy, std::vector<Value>& values) {
  Hosted hosted{from, deploy.stage(), deploy.id()->str(), decode_options(deploy.options()->string_view()),
                only_tensor(values)};
  for (const fb::Key* key : *deploy.weights()) hosted.keys.push_back({key->low(), key->high()});
  // Weights that are here already are held at once, since the stage that has them may be about to go.
  for (const Digest& key : hosted.keys)
    hosted.weights.push_back(weights_.contains(key) ? weights_[key].lock() : nullptr);
  const Ticket ticket = peers_.stage().next_id();
  hosted_.emplace(ticket, std::move(hosted));
  gather_weights(ticket);
}

void StageHost::deploy_local(uint64_t stage, const std::string& id, Model model, GraphOptions options) {
  const Ticket ticket = peers_.stage().next_id();
  hosted_.emplace(ticket, Hosted{kSelf, stage, id, std::move(options)});
  add_graph(ticket, [model] { return model; });
}

void StageHost::gather_weights(Ticket ticket) {
  Hosted& hosted = hosted_.at(ticket);
  for (; hosted.next_weight < hosted.keys.size() && hosted.weights_asked < kWeightsAtOnce; ++hosted.next_weight) {
    if (hosted.weights[hosted.next_weight]) continue;
    ++hosted.weights_asked;
    peers_.send(hosted.owner, Message::of<fb::WantWeight>(hosted.stage, ticket, hosted.next_weight));
  }
  if (hosted.weights_asked > 0) return;
  add_graph(ticket, [model = std::exchange(hosted.model, {}), weights = hosted.weights, load = load_] {
    return frontend::import_graph({model.data(), model.byte_size()}, weights, load);
  });
}

void StageHost::take_weight(Connection from, const fb::Weight& weight, std::vector<Value>& values) {
  const Ticket ticket = weight.ticket();
  if (!find(ticket, from)) return;
  if (weight.failure()) return settle(ticket, std::nullopt, error_of(weight.failure()));
  peers_.in_background([this, ticket, index = weight.index(), tensor = only_tensor(values)] {
    return [this, ticket, index, constant = Constant::of(tensor)] {
      Hosted* hosted = find(ticket);
      if (!hosted) return;
      if (index >= hosted->next_weight || hosted->weights[index] || hosted->keys[index] != constant->key()) {
        return settle(ticket, std::nullopt, Error(ErrorCode::InvalidModel, "a weight does not match its hash"));
      }
      weights_[constant->key()] = hosted->weights[index] = constant;
      --hosted->weights_asked;
      gather_weights(ticket);
    };
  });
}

void StageHost::add_graph(Ticket ticket, std::function<Model()> load) {
  const Hosted& hosted = hosted_.at(ticket);
  const auto answer =
      std::make_shared<ReplyByJob>(peers_.self(), [this, ticket](std::any added, std::optional<Error> error) {
        settle(ticket, error ? std::nullopt : std::optional(std::any_cast<Added>(added)), error);
      });
  peers_.stage().executor().post_slow(
      [=, id = hosted.id, options = hosted.options, devices = devices_, node = peers_.self(), session = session_] {
        try {
          const Model model = load();
          for (const auto& device : devices) check_options(options.compile, *model.state().graph, device->target());
          Message add =
              Message::of<fb::AddGraph>(id, true).with(std::make_shared<const GraphDefinition>(id, model, options));
          add.reply = answer;
          send(node, session, std::move(add));
        } catch (...) {
          answer->refuse(current_error());
        }
      });
}

void StageHost::settle(Ticket ticket, std::optional<Added> graph, const std::optional<Error>& error) {
  Hosted* hosted = find(ticket);
  if (!hosted) return graph ? send(peers_.self(), session_, Message::of<fb::RemoveGraph>(graph->number)) : void();
  hosted->graph = std::move(graph);
  peers_.send(hosted->owner, Message::of<fb::Deployed>(hosted->stage, ticket, error));
  if (error) remove(ticket);
}

void StageHost::remove(Ticket ticket) {
  const auto entry = hosted_.extract(ticket);
  for (auto next = running_.lower_bound({ticket, 0}); next != running_.end() && next->first.first == ticket; ++next) {
    next->second.request.cancel();
  }
  std::erase_if(weights_, [](const auto& weight) { return weight.second.expired(); });
  if (!entry.mapped().graph) return;
  // Once the graph has gone, its working memory goes back to the system too. A session that is ending refuses both.
  Message removal = Message::of<fb::RemoveGraph>(entry.mapped().graph->number);
  removal.reply = std::make_shared<ReplyByJob>(peers_.self(), [this](const std::any&, const std::optional<Error>&) {
    for (const auto& device : devices_) {
      if (hosted_.empty()) peers_.stage().executor().post_slow([device] { device->current()->trim(); });
    }
  });
  send(peers_.self(), session_, std::move(removal));
}

void StageHost::execute(const Message& message, std::vector<Value> inputs) {
  const auto& order = message.body<fb::Execute>();
  if (order.hops()->empty()) fail(ErrorCode::InvalidArgument, "it broke the protocol: a request has no route");
  const fb::Hop& here = *order.hops()->Get(0);
  const Hosted* hosted = here.node() == peers_.incarnation() ? find(here.ticket()) : nullptr;
  // Its client has gone or has placed its stages again, and so waits for no answer.
  if (!hosted || !hosted->graph) return;
  if (here.device() < 0 || here.device() >= std::ssize(devices_) ||
      running_.contains({here.ticket(), order.attempt()})) {
    fail(ErrorCode::InvalidArgument, "it broke the protocol: a request is repeated, or for no device");
  }
  const auto done = [this, node = peers_.self(), message](Result result) {
    Peers::resume(node,
                  [this, message, result = std::move(result)]() mutable { executed(message, std::move(result)); });
  };
  Request request = GraphHandle(hosted->graph->port).submit(std::move(inputs), done, {.device = here.device()});
  running_.emplace(std::pair(here.ticket(), order.attempt()),
                   Running{std::move(request), hosted->owner, here.device()});
}

void StageHost::executed(const Message& message, Result result) {
  const auto& order = message.body<fb::Execute>();
  std::vector<Hop> hops = hops_of(order);
  running_.erase({hops[0].ticket, order.attempt()});
  const Hosted* hosted = find(hops[0].ticket);
  if (!hosted) return;
  const Connection owner = hosted->owner;
  const auto answer = [&](const std::optional<Error>& error, Outputs outputs) {
    peers_.send(owner, Message::of<fb::Executed>(order.attempt(), error), std::move(outputs));
  };
  hops.erase(hops.begin());
  try {
    if (result.error || hops.empty()) return answer(result.error, std::move(result.outputs));
    const Connection next = peers_.reach(hops[0].node, hops[0].address);
    peers_.send(next, execute_message(order.attempt(), hops), std::move(result.outputs));
    if (next == kSelf) return;
    forwarded_[next].first = hops[0].node;
    forwarded_[next].second.insert(owner);
  } catch (...) {
    answer(current_error(), {});
  }
}

}  // namespace jumar::actors
