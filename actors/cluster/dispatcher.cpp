#include "actors/cluster/dispatcher.hpp"

#include <fmt/format.h>

#include "hal/cpu/kernel.hpp"
#include "messages/plan/archive.hpp"

namespace jumar::actors {
namespace {

/// A request that was on this many nodes as they were lost may be what kills them.
constexpr int kMaxLosses = 3;
/// How long requests wait for a node to come back when none that is left can take them.
constexpr hal::Duration kPatience = std::chrono::milliseconds(1600);

bool passes(const Deployment::Route& route, int seat) { return std::ranges::count(route, seat, &DeviceRef::seat) > 0; }

bool has_state(const Errand& errand) { return !errand.definition->variables().empty(); }

/// Its last try, on a device with no other request, so that it takes none down with it and is blamed for none.
bool runs_alone(const Errand& errand) { return errand.losses + 1 >= kMaxLosses; }

Kernel kernel_for(const StageCollective& collective, std::span<const Value> operand) {
  Symbols symbols;
  ConstantStore constants;
  const Graph graph = trace(collective.alone, operand, {symbols, constants, hal::cpu::run_once}).graph;
  JUMAR_ASSERT(graph.nodes.size() == 1 && graph.nodes[0].as<Collective>());
  return jumar::bind(kernel_of(graph, graph.nodes[0]), symbols.hints());
}

}  // namespace

Dispatcher::Dispatcher(Peers& peers, StageHost& host, const SessionOptions& options, hal::Profile profile)
    : peers_(peers),
      roster_(peers, options.nodes, options.nodes.empty() || !options.devices.empty()),
      context_{peers, roster_, host, std::move(profile), options.distribute == "pipeline"} {}

void Dispatcher::accept(const ErrandPtr& errand) {
  try {
    auto& deployment = deployments_[{errand->graph_number, errand->region.key}];
    if (!deployment) deployment = std::make_shared<Deployment>(context_, *errand);
    deployment->queue.push_back(errand);
  } catch (...) {
    deployments_.erase({errand->graph_number, errand->region.key});
    finish(errand, current_error());
  }
}

void Dispatcher::cancel(const ErrandPtr& errand) {
  const Error cancelled(ErrorCode::Cancelled, "the request was cancelled");
  const auto attempt =
      std::ranges::find_if(attempts_, [&](const auto& entry) { return entry.second.errand == errand; });
  if (attempt != attempts_.end()) return fail_attempt(attempt->first, cancelled);
  const auto deployment = deployments_.find({errand->graph_number, errand->region.key});
  if (deployment != deployments_.end() && deployment->second->queue.remove(errand) > 0) finish(errand, cancelled);
}

void Dispatcher::withdraw(uint64_t graph) {
  auto next = deployments_.lower_bound({graph, {}});
  for (; next != deployments_.end() && next->first.first == graph; next = deployments_.erase(next))
    next->second->withdraw();
}

bool Dispatcher::received(Connection from, Parcel& parcel) {
  const Message& message = parcel.message;
  const std::optional<int> seat = roster_.seat_of(from);
  if (message.kind() == fb::Body::Status) {
    peers_.identify(from, message.body<fb::Status>().node());
    if (seat) roster_.update(*seat, message.body<fb::Status>());
    return true;
  }
  if (!seat) return false;
  const auto any_deployment = [&](const auto& takes) {
    std::ranges::any_of(deployments_, [&](auto& entry) { return takes(*entry.second); });
  };
  switch (message.kind()) {
    case fb::Body::WantWeight:
      any_deployment(
          [&](Deployment& deployment) { return deployment.send_weight(*seat, message.body<fb::WantWeight>()); });
      return true;
    case fb::Body::Deployed:
      any_deployment([&](Deployment& deployment) { return deployment.deployed(*seat, message.body<fb::Deployed>()); });
      return true;
    case fb::Body::Executed: {
      const auto& answer = message.body<fb::Executed>();
      const auto attempt = attempts_.find(answer.attempt());
      if (attempt == attempts_.end() || attempt->second.meeting || !passes(attempt->second.route, *seat)) return true;
      std::optional<Error> error = error_of(answer.failure());
      if (error && *seat > 0) error = error->within(roster_.seats()[*seat].name());
      // The node is going down, or the device has.
      if (error && (error->code() == ErrorCode::Unavailable || error->code() == ErrorCode::Cancelled ||
                    error->code() == ErrorCode::NotFound)) {
        for (const DeviceRef device : attempt->second.route) {
          if (device.seat == *seat) roster_.avoid(device, error->what());
        }
        retry(answer.attempt(), error->what());
      } else {
        executed(answer.attempt(), error, std::move(parcel.values));
      }
      return true;
    }
    case fb::Body::Unreachable: {
      const auto& report = message.body<fb::Unreachable>();
      const auto other = std::ranges::find(roster_.seats(), report.node(), &Roster::Seat::incarnation);
      if (other == roster_.seats().end() || !other->up) return true;
      const int cut_off = static_cast<int>(other - roster_.seats().begin());
      const std::string reason =
          fmt::format("{} cannot reach it at {} ({}); --advertise sets that address", roster_.seats()[*seat].name(),
                      other->advertised, report.reason()->string_view());
      for (int device = 0; device < std::ssize(other->devices); ++device) roster_.avoid({cut_off, device}, reason);
      retry_all([&](const Attempt& attempt) { return passes(attempt.route, *seat) && passes(attempt.route, cut_off); },
                other->name() + ": " + reason);
      return true;
    }
    default: return false;
  }
}

void Dispatcher::lost(Connection connection, const std::string& reason) {
  const std::optional<int> seat = roster_.seat_of(connection);
  if (!seat) return;
  roster_.lost(*seat, reason);
  for (auto& [key, deployment] : deployments_) deployment->forget(*seat);
  retry_all([&](const Attempt& attempt) { return passes(attempt.route, *seat); },
            roster_.seats()[*seat].name() + " was lost: " + reason);
}

void Dispatcher::advance() {
  for (auto& [key, deployment] : deployments_) {
    if (!deployment->queue.empty()) advance(*deployment);
    if (deployment->queue.empty()) deployment->blocked_since.reset();
  }
  for (int index = 1; index < std::ssize(roster_.seats()); ++index) {
    const Roster::Seat& seat = roster_.seats()[index];
    if (seat.draining && std::ranges::all_of(seat.devices, [](const auto& device) { return device.mine == 0; })) {
      peers_.close(*seat.connection, "it has drained");
    }
  }
}

void Dispatcher::advance(Deployment& deployment) {
  deployment.arrange(deployment.attempts == 0);
  if (deployment.routes().empty() && !deployment.is_pending()) {
    const hal::Duration now = peers_.stage().executor().now();
    if (!deployment.blocked_since) deployment.blocked_since = now;
    if (!roster_.absences().empty() && now - *deployment.blocked_since < kPatience) return;
    for (const ErrandPtr& errand : std::exchange(deployment.queue, {})) finish(errand, deployment.obstacle());
    return;
  }
  deployment.blocked_since.reset();
  for (auto next = deployment.queue.begin(); next != deployment.queue.end() && !deployment.routes().empty();) {
    const ErrandPtr errand = *next;
    const auto is_chosen = [&](const Deployment::Route& route) {
      return roster_.number_of(route[0]) == errand->device;
    };
    const bool absent = errand->runs && errand->device && std::ranges::none_of(deployment.routes(), is_chosen);
    const Deployment::Route* route = errand->runs ? choose(deployment, *errand) : nullptr;
    if (!route && !((absent || !errand->runs) && !deployment.is_pending())) {
      if (errand->runs && !errand->device) return;  // those behind it find no route either, or must not overtake it
      ++next;
      continue;
    }
    // A failure of one attempt may end others, but leaves the queue alone.
    next = deployment.queue.erase(next);
    if (route) {
      start(deployment, *route, errand);
    } else {
      finish(errand,
             absent ? std::optional(Error(ErrorCode::Unavailable, fmt::format("device {} does not hold it{}",
                                                                              *errand->device, roster_.absences())))
                    : std::nullopt);
    }
  }
}

const Deployment::Route* Dispatcher::choose(Deployment& deployment, const Errand& errand) {
  // Variables live in this process, so requests that use them stay here where they can.
  const bool stays = has_state(errand) && !errand.device && deployment.routes().front().front().seat == 0;
  const Deployment::Route* best = nullptr;
  const auto rank = [&](const Deployment::Route& route) {
    return std::pair(roster_[route[0]].mine + roster_[route[0]].others, last_used_[route[0]]);
  };
  for (const Deployment::Route& route : deployment.routes()) {
    if ((stays && route[0].seat != 0) || (errand.device && roster_.number_of(route[0]) != errand.device)) continue;
    if (deployment.in_flight[route[0]] >= (runs_alone(errand) ? 1 : deployment.credits())) continue;
    if (!best || rank(route) < rank(*best)) best = &route;
  }
  return best;
}

void Dispatcher::start(Deployment& deployment, const Deployment::Route& route, const ErrandPtr& errand) {
  const uint64_t number = last_used_[route[0]] = peers_.stage().next_id();
  const int credits = runs_alone(*errand) ? deployment.credits() : 1;
  attempts_.emplace(number, Attempt{errand, &deployment, route, credits});
  ++deployment.attempts;
  deployment.in_flight[route[0]] += credits;
  for (const DeviceRef device : route) ++roster_[device].mine;
  send_on(number, 0, errand->inputs);
}

void Dispatcher::send_on(uint64_t number, size_t first_stage, std::vector<Value> values) {
  Attempt& attempt = attempts_.at(number);
  attempt.hops.clear();
  attempt.first_stage = first_stage;
  try {
    for (size_t stage = first_stage; stage < attempt.route.size(); ++stage) {
      attempt.hops.push_back(attempt.deployment->hop(attempt.route, stage));
      if (attempt.deployment->collective_after(stage)) break;
    }
    peers_.send(*roster_.seats()[attempt.route[first_stage].seat].connection, execute_message(number, attempt.hops),
                std::move(values));
  } catch (...) {
    fail_attempt(number, current_error());
  }
}

void Dispatcher::executed(uint64_t number, const std::optional<Error>& error, std::vector<Value> values) {
  if (error) return fail_attempt(number, *error);
  Attempt& attempt = attempts_.at(number);
  attempt.hops.clear();
  if (const auto* collective = attempt.deployment->collective_after(attempt.first_stage))
    return meet(number, *collective, std::move(values));
  if (values.size() != attempt.errand->definition->model().outputs().size()) {
    return fail_attempt(number, {ErrorCode::Internal, "a node gave the wrong number of outputs"});
  }
  const ErrandPtr errand = give_up(number).errand;
  errand->outputs = std::move(values);
  finish(errand, std::nullopt);
}

void Dispatcher::meet(uint64_t number, const StageCollective& collective, std::vector<Value> values) {
  Attempt& attempt = attempts_.at(number);
  try {
    const std::vector<Value> operand =
        collective.operand < 0 ? std::vector<Value>() : std::vector{values.at(collective.operand)};
    attempt.meeting = std::make_unique<Meeting>(kernel_for(collective, operand), std::move(values));
    const Type& type = attempt.meeting->kernel.outputs[0];
    const Tensor result(type.dtype, evaluate(type.shape));
    attempt.meeting->values.emplace_back(result);
    attempt.meeting->ticket = fabric_->arrive(
        {&attempt.meeting->kernel, roster_.number_of(attempt.route[0]),
         operand.empty() ? nullptr : operand[0].tensor.data(), result.data(),
         "node '" + collective.alone.graph->nodes[0].op->name + "'",
         [this, number, node = peers_.self()] { Peers::resume(node, [this, number] { met(number); }); }});
  } catch (...) {
    fail_attempt(number, current_error());
  }
}

void Dispatcher::met(uint64_t number) {
  const auto found = attempts_.find(number);
  if (found == attempts_.end()) return;
  const std::unique_ptr<Meeting> meeting = std::move(found->second.meeting);
  try {
    fabric_->ended(*meeting->ticket);
  } catch (const Error& error) {
    return fail_attempt(number, error);
  }
  send_on(number, found->second.first_stage + 1, std::move(meeting->values));
}

Dispatcher::Attempt Dispatcher::give_up(uint64_t number) {
  Attempt attempt = std::move(attempts_.extract(number).mapped());
  --attempt.deployment->attempts;
  attempt.deployment->in_flight[attempt.route[0]] -= attempt.credits;
  for (const DeviceRef device : attempt.route) --roster_[device].mine;
  for (size_t hop = 0; hop < attempt.hops.size(); ++hop) {
    const Roster::Seat& seat = roster_.seats()[attempt.route[attempt.first_stage + hop].seat];
    if (seat.up) peers_.send(*seat.connection, Message::of<fb::Abandon>(attempt.hops[hop].ticket, number));
  }
  return attempt;
}

void Dispatcher::retry(uint64_t number, const std::string& reason) {
  const Attempt& attempt = attempts_.at(number);
  Errand& errand = *attempt.errand;
  std::string why_not;
  if (has_state(errand)) why_not = "it uses variables, so it does not run twice; they are as they were before it";
  if (attempt.deployment->has_collectives()) why_not = "its other ranks cannot go on without it";
  if (why_not.empty() && errand.losses + 1 >= kMaxLosses)
    why_not = fmt::format("that has happened to it {} times, so it may be the cause", kMaxLosses);
  if (!why_not.empty()) return fail_attempt(number, {ErrorCode::Unavailable, reason + "; " + why_not});
  ++errand.losses;
  const Attempt ended = give_up(number);
  ended.deployment->queue.push_front(ended.errand);
}

void Dispatcher::retry_all(const std::function<bool(const Attempt&)>& affected, const std::string& reason) {
  std::vector<uint64_t> newest_first;
  for (auto entry = attempts_.rbegin(); entry != attempts_.rend(); ++entry) {
    if (affected(entry->second)) newest_first.push_back(entry->first);
  }
  for (const uint64_t number : newest_first) {
    if (attempts_.contains(number)) retry(number, reason);
  }
}

/// Ranks match their collectives by order, so when one fails, all that are under way do, and the count starts again.
void Dispatcher::fail_attempt(uint64_t number, const Error& error) {
  const Attempt failed = give_up(number);
  finish(failed.errand, error);
  if (!failed.deployment->has_collectives()) return;
  fabric_ = hal::make_fabric();
  for (auto next = attempts_.begin(); next != attempts_.end();) {
    if (const auto other = next++; other->second.deployment->has_collectives()) {
      finish(give_up(other->first).errand,
             Error(ErrorCode::Unavailable, std::string("another rank failed: ") + error.what()));
    }
  }
}

void Dispatcher::finish(const ErrandPtr& errand, std::optional<Error> error) const {
  errand->error = std::move(error);
  errand->inputs.clear();
  send(peers_.self(), errand->graph, Message::of<fb::Dispatched>(errand->id, errand->error).with(errand));
}

}  // namespace jumar::actors
