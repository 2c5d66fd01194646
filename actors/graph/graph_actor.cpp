#include "actors/graph/graph_actor.hpp"

#include <numeric>

#include "actors/cluster/errand.hpp"

namespace jumar::actors {
namespace {

constexpr size_t kMaxSpareSteps = 64;

uint64_t bytes_of(std::span<const Value> values) {
  uint64_t bytes = 0;
  for (const Value& value : values)
    bytes += value.kind == ValueKind::Tensor ? value.tensor.byte_size() : bytes_of(value.items);
  return bytes;
}

}  // namespace

GraphActor::GraphActor(uint64_t number, std::shared_ptr<const GraphDefinition> definition, Address session,
                       const DeviceTable& devices, Address node)
    : number_(number),
      definition_(std::move(definition)),
      session_(std::move(session)),
      node_(std::move(node)),
      devices_(devices.begin(), devices.end()),
      table_(definition_->options(), static_cast<int>(devices.size())) {}

void GraphActor::receive(const Message& message) {
  switch (message.kind()) {
    case fb::Body::Run: accept(message.cargo<RequestState>()); break;
    case fb::Body::StreamDone: stream_done(*message.cargo<Flight>()); break;
    case fb::Body::Cancel:
      if (const RequestPtr request = message.cargo<RequestState>(); request->position != SIZE_MAX) {
        abort(*request, *request->stopped());
      }
      break;
    case fb::Body::Dispatched: came_back(*message.cargo<Errand>()); break;
    case fb::Body::Resume: resume(message); break;
    case fb::Body::SliceCompiled: compiled(message); break;
    case fb::Body::Loaded: loaded(message); break;
    case fb::Body::Leased: leased(message); break;
    case fb::Body::Recall: {
      const auto& recall = message.body<fb::Recall>();
      if (is_current(recall.device(), recall.epoch())) devices_[recall.device()].recall(self());
      break;
    }
    case fb::Body::SetInstances:
      instances_ = message.body<fb::SetInstances>().count();
      for (const auto& slice : table_.slices()) {
        for (Credits& credits : slice->credits) wake(credits);
      }
      break;
    case fb::Body::Inspect: return message.reply->give(snapshot());
    case fb::Body::Trim: trim(); return message.reply->give();
    case fb::Body::Drain: drain(message); break;
    default: unexpected(message);
  }
  settle();
  if (admitted_ == ended_ && requests_.empty()) stop();
}

void GraphActor::settle() {
  while (true) {
    if (Steps& next = granted_.empty() ? unrouted_ : granted_; !next.empty()) {
      Step& step = next.front();
      try {
        step.has_credit ? advance(step) : route(step);
      } catch (...) {
        abort(*step.request, current_error());
      }
    } else if (!woken_.empty()) {
      Credits& credits = *woken_.back();
      if (!may_start(credits)) {
        woken_.pop_back();
        credits.queued = false;
      } else if (later_waiting_ > 0 && credits.waiting.front().slice->is_root) {
        woken_.pop_back();
        held_back_.push_back(&credits);
      } else {
        Step& step = merge_front(credits.waiting);
        move(step, granted_);
        step.has_credit = true;
        ++credits.taken;
      }
    } else if (later_waiting_ == 0 && !held_back_.empty()) {
      woken_.swap(held_back_);
    } else {
      return table_.sweep();
    }
  }
}

void GraphActor::accept(RequestPtr pointer) {
  RequestState& request = *pointer;
  request.position = requests_.size();
  requests_.push_back(std::move(pointer));
  if (cancel_all_) request.error.emplace(ErrorCode::Cancelled, "the session ended");
  if (!request.error) request.error = request.stopped();
  if (request.error) return end_if_idle(request);

  if (request.goal == fb::Goal::Run) counters_.input_bytes += bytes_of(request.inputs);
  if (node_ && request.goal != fb::Goal::Compile && !request.keep_trail) return send_out(request);
  Step& step = add_step(request, request.root->region, true);
  step.inputs.swap(request.inputs);
  request.outputs.swap(request.inputs);  // the room that an earlier request's inputs left behind
  request.outputs.resize(definition_->model().outputs().size());
  step.outputs.resize(request.outputs.size());
  std::iota(step.outputs.begin(), step.outputs.end(), 0);
}

Step& GraphActor::add_step(RequestState& request, const Region& region, bool is_root) {
  if (spare_.empty()) spare_.emplace_front();
  Step& step = spare_.front();
  step.position = spare_.begin();
  step.list = &unrouted_;
  unrouted_.splice(unrouted_.end(), spare_, step.position);
  step.id = ++step_ids_;
  step.request = &request;
  step.sibling = std::exchange(request.steps, &step);
  step.slice = &table_.slice_of(region, is_root);
  step.is_first = is_root;
  step.guessed = false;
  ++step.slice->steps;
  return step;
}

Step& GraphActor::add_step_after(const Step& step, const Continuation& continuation) {
  Step& next = add_step(*step.request, continuation.region, false);
  next.outputs.clear();
  for (const int output : continuation.outputs) next.outputs.push_back(step.outputs[output]);
  return next;
}

void GraphActor::move(Step& step, Steps& list) {
  if (!step.slice->is_root && step.device >= 0) {
    const Steps* waiting = &step.slice->credits[step.device].waiting;
    later_waiting_ += int{&list == waiting} - int{step.list == waiting};
  }
  list.splice(list.end(), *std::exchange(step.list, &list), step.position);
}

/// Forgets all that was decided for a step which is not running. Answers that are on their way miss it.
void GraphActor::restart(Step& step) {
  move(step, unrouted_);
  return_credit(step);
  if (step.device >= 0) --devices_[std::exchange(step.device, -1)].steps;
  step.id = ++step_ids_;
  step.variant.reset();
  step.binding.reset();
}

void GraphActor::retire(Step& step) {
  restart(step);
  Step** link = &step.request->steps;
  while (*link != &step) link = &(*link)->sibling;
  *link = step.sibling;
  --step.slice->steps;
  step.inputs.clear();
  spare_.splice(spare_.begin(), unrouted_, step.position);
  if (spare_.size() > kMaxSpareSteps) spare_.pop_back();
}

/// The request ends once its launches have let go of its buffers.
void GraphActor::abort(RequestState& request, const Error& error) {
  if (!request.error) request.error = error;
  if (request.errand) return tell(node_, Message::of<fb::Cancel>(request.id).with(request.errand));
  for (Step* next = request.steps; next;) {
    Step& step = *std::exchange(next, next->sibling);
    step.list == &running_ ? step.flight->launch.cancel() : retire(step);
  }
  end_if_idle(request);
}

void GraphActor::end_if_idle(RequestState& request) {
  if (request.steps || request.chores > 0) return;
  try {
    if (!request.error && !fill_buffers(request)) return;
  } catch (...) {
    request.error = current_error();
  }
  requests_.back()->position = request.position;
  requests_.back().swap(requests_[request.position]);
  RequestPtr owner = std::move(requests_.back());
  requests_.pop_back();
  request.position = SIZE_MAX;
  if (!request.members.empty()) return split(request);
  ++ended_;
  if (request.goal == fb::Goal::Run) count(request);
  if (!request.takes_turns()) return request.end();
  Message done = Message::of<fb::Done>(request.id, request.error);
  tell(session_, std::move(done).with(std::move(owner)));
}

void GraphActor::count(const RequestState& request) {
  if (!request.error) {
    ++counters_.succeeded;
    counters_.output_bytes += bytes_of(request.outputs);
    counters_.latency.add((stage().executor().now() - request.started).count());
  } else if (request.error->code() == ErrorCode::Cancelled) {
    ++counters_.cancelled;
  } else {
    ++(request.error->code() == ErrorCode::DeadlineExceeded ? counters_.timed_out : counters_.failed);
  }
}

GraphSnapshot GraphActor::snapshot() const {
  GraphSnapshot snapshot{counters_, instances_, static_cast<int>(table_.slices().size())};
  snapshot.definition = definition_;
  snapshot.counters.queued = static_cast<int>(requests_.size()) - counters_.in_flight;
  for (const DeviceClient& device : devices_) snapshot.devices.push_back(device.slot);
  for (const auto& slice : table_.slices()) {
    for (const Credits& credits : slice->credits) snapshot.credits_taken += credits.taken;
    for (const auto& variant : slice->variants) {
      const Visited visited{variant->compiled, variant->compiled->report.hints, variant->device_kind, variant->gear};
      const bool loaded = std::ranges::any_of(variant->residences, [](const auto& home) { return !!home.plan; });
      snapshot.plans.push_back(
          {visited, slice->number, slice->is_root, loaded, variant->hits, variant->example, variant->asked});
    }
  }
  return snapshot;
}

void GraphActor::trim() {
  spare_.clear();
  for (DeviceClient& device : devices_) {
    device.recall(self());
    device.max_streams = 0;
  }
  for (const auto& slice : table_.slices()) {
    for (const auto& variant : slice->variants) {
      for (const Variant::Residence& home : variant->residences) {
        if (home.plan) home.plan->trim();
      }
    }
  }
}

void GraphActor::drain(const Message& message) {
  admitted_ = message.body<fb::Drain>().admitted();
  cancel_all_ |= message.body<fb::Drain>().cancel();
  if (message.reply) drain_replies_.push_back(message.reply);
  if (!cancel_all_) return;
  for (const RequestPtr& request : std::vector(requests_)) {
    if (request->position != SIZE_MAX) abort(*request, {ErrorCode::Cancelled, "the session ended"});
  }
}

void GraphActor::stop() {
  for (const auto& slice : table_.slices()) {
    if (slice->job) slice->job->abandoned = true;
  }
  table_.clear();
  for (const DeviceClient& device : devices_) tell(device.slot->actor, Message::of<fb::Leave>());
  if (node_) tell(node_, Message::of<fb::Drained>(number_));
  tell(session_, Message::of<fb::Drained>(number_));
  for (const ReplyPtr& reply : drain_replies_) reply->give();
  quit();
}

}  // namespace jumar::actors
