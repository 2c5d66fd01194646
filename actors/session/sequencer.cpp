#include "actors/session/sequencer.hpp"

namespace jumar::actors {
namespace {

using Kind = Turns::Kind;

void forward(const Address& session, const RequestPtr& request) {
  send(session, request->link().graph, Message::of<fb::Run>(request->id, request->goal).with(request));
}

}  // namespace

void Sequencer::receive(Stage& stage, const Address& session, const Message& message) {
  switch (message.kind()) {
    case fb::Body::Run: {
      const RequestPtr request = message.cargo<RequestState>();
      request->stopped() ? forward(session, request) : enter(request->id, message);
      break;
    }
    case fb::Body::Cancel: cancel(session, message.cargo<RequestState>()); break;
    case fb::Body::Done: finish(*message.cargo<RequestState>()); break;
    case fb::Body::Hold:
      if (const auto& hold = message.body<fb::Hold>(); !closing_) {
        holds_.insert(hold.fence());
        turns_.enter(hold.fence(), std::array{Turns::Claim{Kind::Stream, hold.stream()}});
      }
      break;
    case fb::Body::Reached:
      if (const uint64_t fence = message.body<fb::Reached>().fence(); holds_.erase(fence) > 0) turns_.leave(fence);
      break;
    case fb::Body::Shutdown:
      closing_ = true;
      for (const uint64_t fence : std::exchange(holds_, {})) turns_.leave(fence);
      break;
    default: enter(stage.next_id(), message);
  }
  while (const std::optional<uint64_t> ticket = turns_.next()) {
    if (const auto entry = waiting_.extract(*ticket)) take_turn(session, *ticket, entry.mapped());
  }
}

void Sequencer::enter(uint64_t ticket, const Message& message) {
  claims_.clear();
  claim_for(message);
  turns_.enter(ticket, claims_);
  waiting_.emplace(ticket, message);
}

void Sequencer::claim_for(const Message& message) {
  switch (message.kind()) {
    case fb::Body::Run: return claim_for(*message.cargo<RequestState>());
    case fb::Body::SetVariable:
      return claims_.push_back({Kind::Variable, 0, true, message.body<fb::SetVariable>().name()->string_view()});
    case fb::Body::GetVariable:
      return claims_.push_back({Kind::Variable, 0, false, message.body<fb::GetVariable>().name()->string_view()});
    default:
      const auto& point = message.body<fb::Synchronize>();
      if (point.stream() != 0) claims_.push_back({Kind::Stream, point.stream()});
      if (point.event() != 0) claims_.push_back({Kind::Event, point.event(), point.record()});
  }
}

void Sequencer::claim_for(const RequestState& request) {
  const GraphDefinition& definition = *request.link().definition;
  if (request.stream != 0) claims_.push_back({Kind::Stream, request.stream});
  if (definition.has_collectives()) claims_.push_back({Kind::Rank, static_cast<uint64_t>(request.device.value_or(0))});
  for (const GraphDefinition::Variable& variable : definition.variables()) {
    claims_.push_back({Kind::Variable, 0, variable.output >= 0, variable.name});
  }
}

/// A request keeps its turn until it is done. All else takes no time.
void Sequencer::take_turn(const Address& session, uint64_t ticket, const Message& message) {
  if (message.kind() == fb::Body::Run) {
    const RequestPtr request = message.cargo<RequestState>();
    try {
      if (!request->error) variables_.read(*request);
    } catch (...) {
      request->error = current_error();
    }
    return forward(session, request);
  }
  std::any answer;
  if (message.kind() == fb::Body::SetVariable) {
    variables_.set(message.body<fb::SetVariable>().name()->str(), std::move(*message.cargo<Value>()));
  } else if (message.kind() == fb::Body::GetVariable) {
    answer = variables_.find(message.body<fb::GetVariable>().name()->str());
  }
  turns_.leave(ticket);
  if (message.reply) message.reply->give(std::move(answer));
}

/// Every request goes to its graph, which counts it, and ends a stopped one at once.
void Sequencer::cancel(const Address& session, const RequestPtr& request) {
  if (waiting_.erase(request->id) > 0) {
    turns_.leave(request->id);
    forward(session, request);
  } else if (turns_.contains(request->id)) {
    send(session, request->link().graph, Message::of<fb::Cancel>(request->id).with(request));
  }
}

void Sequencer::finish(RequestState& request) {
  if (!request.error) variables_.write(request);
  if (turns_.contains(request.id)) turns_.leave(request.id);
  request.end();
}

}  // namespace jumar::actors
