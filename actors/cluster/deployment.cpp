#include "actors/cluster/deployment.hpp"

#include <set>

#include "runtime/onnx/export/export.hpp"
#include "runtime/onnx/load/node_names.hpp"

namespace jumar::actors {
namespace {

constexpr size_t kMaxStages = 16;
/// Clients bound their own requests by credits.
constexpr int kHostedQueue = 1 << 16;

/// Variables and gears stay with the client. A control edge from an earlier stage holds by itself.
GraphOptions options_for(const frontend::SourceGraph& stage, GraphOptions options) {
  options.variables.clear();
  options.gears.clear();
  options.slicing = true;
  options.max_queued = kHostedQueue;
  if (options.compile.nodes.empty()) return options;
  const auto names = frontend::node_names(stage);
  std::erase_if(options.compile.nodes, [&](const auto& node) { return !names.contains(node.first); });
  for (auto& [name, node] : options.compile.nodes)
    std::erase_if(node.after, [&](const auto& other) { return !names.contains(other); });
  return options;
}

}  // namespace

Deployment::Deployment(Context& context, const Errand& first)
    : context_(context),
      definition_(first.definition),
      region_(first.region),
      weight_bytes_(weight_bytes(*region_.graph)),
      has_collectives_(jumar::has_collectives(*region_.graph)) {
  for (const Value& input : first.inputs) example_.push_back(detach(input, kMaxDecidingBytes));
}

void Deployment::arrange(bool idle) {
  routes_.clear();
  refusal_.reset();
  std::vector<DeviceRef> devices = context_.roster.usable();
  pending_ = cutting_ || !context_.roster.has_tried_all();
  if (pending_ || devices.empty()) return;

  const auto too_small = [&](DeviceRef device) { return context_.roster[device].memory < weight_bytes_; };
  std::vector<uint64_t> memories;
  if (!has_collectives_ && (context_.pipeline || std::ranges::all_of(devices, too_small))) {
    devices.resize(std::min(devices.size(), kMaxStages));
    for (const DeviceRef device : devices) memories.push_back(context_.roster[device].memory);
  } else if (!has_collectives_) {
    std::erase_if(devices, too_small);
  }
  if (!cut_ || cut_->memories != memories) {
    pending_ = true;
    return idle ? start_cut(std::move(memories)) : void();
  }
  refusal_ = cut_->error;
  if (refusal_) return;

  std::vector<Route> wanted;
  if (!memories.empty()) wanted.emplace_back(devices.begin(), devices.begin() + cut_->stages.size());
  for (size_t i = 0; memories.empty() && i < devices.size(); ++i) wanted.emplace_back(cut_->stages.size(), devices[i]);
  std::set<Place> used;
  for (Route& route : wanted) {
    bool loaded = true;
    for (size_t stage = 0; stage < route.size(); ++stage) {
      const Placement& placement = place(route[stage].seat, cut_->stages[stage]);
      used.insert({route[stage].seat, cut_->stages[stage].id});
      loaded &= placement.ticket != 0;
      pending_ |= placement.ticket == 0 && !placement.error;
      if (placement.error) refusal_ = placement.error->within(context_.roster.seats()[route[stage].seat].name());
    }
    if (loaded) routes_.push_back(std::move(route));
  }
  // After the new stages were sent, so that nodes keep the weights that they share with the old.
  for (auto next = placements_.begin(); idle && next != placements_.end();) {
    if (const Place place = (next++)->first; !used.contains(place)) undeploy(place);
  }
}

Error Deployment::obstacle() const {
  const Error error = refusal_.value_or(Error(ErrorCode::Unavailable, "no device can take it"));
  return {error.code(), error.what() + context_.roster.absences()};
}

void Deployment::start_cut(std::vector<uint64_t> memories) {
  cutting_ = true;
  const bool remote = context_.roster.seats().size() > 1;
  context_.peers.in_background([self = weak_from_this(), region = region_, example = example_,
                                options = definition_->options(), profile = context_.profile,
                                memories = std::move(memories), remote] {
    Cut cut{memories};
    try {
      CollectiveStages split = memories.empty() ? split_at_collectives(region.graph)
                                                : CollectiveStages{balance_stages(region, example, memories, profile)};
      cut.collectives = std::move(split.collectives);
      for (const SourcePtr& stage : split.stages) {
        frontend::Exported exported = remote ? frontend::export_graph(*stage) : frontend::Exported();
        const Tensor bytes =
            Tensor::copy_of(DType::U8, {std::ssize(exported.bytes)}, std::as_bytes(std::span(exported.bytes)));
        cut.stages.push_back(
            {0, frontend::model_of(stage), options_for(*stage, options), bytes, std::move(exported.weights)});
      }
    } catch (...) {
      cut.error = current_error();
    }
    return [self, cut]() mutable {
      const auto deployment = self.lock();
      if (!deployment) return;
      for (StageModel& stage : cut.stages) stage.id = deployment->context_.peers.stage().next_id();
      deployment->cut_ = std::move(cut);
      deployment->cutting_ = false;
    };
  });
}

const Deployment::Placement& Deployment::place(int seat, const StageModel& stage) {
  const auto [entry, is_new] = placements_.try_emplace({seat, stage.id});
  if (!is_new) return entry->second;
  const auto write_keys = [&](flatbuffers::FlatBufferBuilder& builder) {
    std::vector<fb::Key> keys;
    for (const ConstantPtr& weight : stage.weights) keys.emplace_back(weight->key().low, weight->key().high);
    return builder.CreateVectorOfStructs(keys);
  };
  try {
    if (seat == 0) {
      context_.host.deploy_local(stage.id, definition_->id(), stage.model, stage.options);
    } else {
      context_.peers.send(
          *context_.roster.seats()[seat].connection,
          Message::of<fb::Deploy>(stage.id, definition_->id(), encode_options(stage.options), write_keys),
          {stage.exported});
    }
  } catch (...) {
    entry->second.error = current_error();
  }
  return entry->second;
}

void Deployment::undeploy(const Place& place) {
  placements_.erase(place);
  context_.peers.send(*context_.roster.seats()[place.first].connection, Message::of<fb::Undeploy>(place.second));
}

const StageCollective* Deployment::collective_after(size_t stage) const {
  return stage < cut_->collectives.size() ? &cut_->collectives[stage] : nullptr;
}

Hop Deployment::hop(const Route& route, size_t stage) const {
  const Roster::Seat& seat = context_.roster.seats()[route[stage].seat];
  return {seat.incarnation, seat.advertised, placements_.at({route[stage].seat, cut_->stages[stage].id}).ticket,
          route[stage].device};
}

int Deployment::credits() const {
  const GraphOptions& options = definition_->options();
  const int64_t stages = cut_->memories.empty() ? 1 : std::ssize(cut_->stages);
  return static_cast<int>(std::min<int64_t>(stages * options.max_in_flight * options.max_batch, kHostedQueue));
}

bool Deployment::deployed(int seat, const fb::Deployed& answer) {
  const auto found = placements_.find({seat, answer.stage()});
  if (found != placements_.end()) found->second = {answer.failure() ? 0 : answer.ticket(), error_of(answer.failure())};
  return found != placements_.end();
}

bool Deployment::send_weight(int seat, const fb::WantWeight& wish) {
  if (!cut_ || !placements_.contains({seat, wish.stage()})) return false;
  const auto stage = std::ranges::find(cut_->stages, wish.stage(), &StageModel::id);
  if (stage == cut_->stages.end() || wish.index() >= stage->weights.size()) return false;
  context_.peers.in_background([&peers = context_.peers, connection = *context_.roster.seats()[seat].connection,
                                weight = stage->weights[wish.index()], ticket = wish.ticket(), index = wish.index()] {
    std::vector<Value> values;
    std::optional<Error> error;
    try {
      values.emplace_back(weight->tensor());
      weight->release();
    } catch (...) {
      error = current_error();
    }
    return [&peers, connection, ticket, index, values, error] {
      try {
        peers.send(connection, Message::of<fb::Weight>(ticket, index, error), values);
      } catch (const Error& refusal) {
        peers.send(connection, Message::of<fb::Weight>(ticket, index, refusal));
      }
    };
  });
  return true;
}

void Deployment::forget(int seat) {
  std::erase_if(placements_, [&](const auto& entry) { return entry.first.first == seat; });
}

void Deployment::withdraw() {
  while (!placements_.empty()) undeploy(Place(placements_.begin()->first));
}

}  // namespace jumar::actors
