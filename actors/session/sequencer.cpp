#include "actors/session/sequencer.hpp"

#include "actors/core/stop_token.hpp"

namespace jumar::actors {
namespace {

using Kind = Turns::Kind;

bool has_failed(const fb::RunFields& run) { return run.outcome.type != fb::Outcome::NONE; }

}  // namespace

void Sequencer::run(Message& message, std::shared_ptr<const GraphLink> graph) {
  const uint64_t id = message.body<fb::Run>().request();
  Request& request = requests_[id];
  request = {std::move(message.sender), std::move(graph), message.fields<fb::Run>(),
             std::move(message.payload<fb::Run>())};
  request.root = request.operands.root;

  // Even a request that has been stopped goes to its graph, which counts it and ends it at once.
  const std::shared_ptr<StopToken>& token = request.operands.stop_token;
  if (token && token->error()) return send_to_graph(request);
  claims_.clear();
  claim_for(request);
  turns_.enter(id, claims_);
}

void Sequencer::cancel(const fb::Cancel& cancel) {
  const auto found = requests_.find(cancel.request());
  if (found == requests_.end()) return;
  Request& request = found->second;
  if (request.is_at_graph) {
    session_.tell(request.graph->graph,
                  Message::of<fb::Cancel>({.request = cancel.request(), .reason = cancel.reason()}));
    return;
  }
  turns_.leave(cancel.request());
  if (!has_failed(request.fields)) request.fields.outcome = outcome_of(error_for(cancel.reason()));
  send_to_graph(request);
}

void Sequencer::done(Message& message) {
  const fb::Done& done = message.body<fb::Done>();
  const auto entry = requests_.extract(done.request());
  JUMAR_ASSERT(entry);
  const Request& request = entry.mapped();
  if (done.failure() == nullptr) {
    variables_.write(request.fields.state, *request.graph->definition, *request.root, message.payload<fb::Done>());
  }
  if (turns_.contains(done.request())) turns_.leave(done.request());
  session_.tell(request.caller, std::move(message));
}

void Sequencer::call(Message& message) {
  const uint64_t ticket = session_.context().next_id();
  claims_.clear();
  claim_for(message);
  turns_.enter(ticket, claims_);
  calls_.emplace(ticket, std::move(message));
}

void Sequencer::hold(const fb::Hold& hold) {
  if (closing_) return;
  holds_.insert(hold.fence());
  turns_.enter(hold.fence(), std::array{Turns::Claim{Kind::Stream, hold.stream()}});
}

void Sequencer::reached(uint64_t fence) {
  if (holds_.erase(fence) > 0) turns_.leave(fence);
}

void Sequencer::close() {
  closing_ = true;
  for (const uint64_t fence : std::exchange(holds_, {})) turns_.leave(fence);
}

void Sequencer::claim_for(const Request& request) {
  const fb::RunFields& run = request.fields;
  const GraphDefinition& definition = *request.graph->definition;
  if (run.stream != 0) claims_.push_back({Kind::Stream, run.stream});
  if (definition.has_collectives()) claims_.push_back({Kind::Rank, static_cast<uint64_t>(run.device.value_or(0))});
  if (!definition.variables().empty()) claims_.push_back({.kind = Kind::State, .number = run.state, .writes = false});
  for (const GraphDefinition::Variable& variable : definition.variables()) {
    claims_.push_back({Kind::Variable, run.state, variable.output >= 0, variable.name});
  }
}

void Sequencer::claim_for(const Message& call) {
  const auto claim_variable = [&](const auto& body, bool writes) {
    claims_.push_back({.kind = Kind::State, .number = body.state(), .writes = false});
    claims_.push_back({Kind::Variable, body.state(), writes, body.name()->string_view()});
  };
  const auto claim_state = [&](uint64_t state) { claims_.push_back({Kind::State, state}); };
  switch (call.kind()) {
    case fb::Body::SetVariable: return claim_variable(call.body<fb::SetVariable>(), true);
    case fb::Body::GetVariable: return claim_variable(call.body<fb::GetVariable>(), false);
    case fb::Body::CreateState: return;  // nothing else can know the new state yet
    case fb::Body::CopyState: return claim_state(call.body<fb::CopyState>().original());
    case fb::Body::ResetState: return claim_state(call.body<fb::ResetState>().state());
    case fb::Body::DropState: return claim_state(call.body<fb::DropState>().state());
    default:
      const fb::Synchronize& point = call.body<fb::Synchronize>();
      if (point.stream() != 0) claims_.push_back({Kind::Stream, point.stream()});
      if (point.event() != 0) claims_.push_back({Kind::Event, point.event(), point.record()});
  }
}

void Sequencer::take_turns() {
  while (const std::optional<uint64_t> ticket = turns_.next()) {
    if (const auto request = requests_.find(*ticket); request != requests_.end()) {
      start(request->second);
    } else if (const auto call = calls_.extract(*ticket)) {
      try {
        carry_out(call.mapped());
      } catch (...) {
        session_.refuse(call.mapped().sender, current_error());
      }
      turns_.leave(*ticket);
    }
  }
}

void Sequencer::start(Request& request) {
  try {
    if (!has_failed(request.fields)) {
      variables_.read(request.fields.state, *request.graph->definition, request.operands);
    }
  } catch (...) {
    request.fields.outcome = outcome_of(current_error());
  }
  send_to_graph(request);
}

void Sequencer::send_to_graph(Request& request) {
  request.is_at_graph = true;
  session_.tell(request.graph->graph, Message::of<fb::Run>(request.fields, std::move(request.operands)));
}

void Sequencer::carry_out(Message& call) {
  switch (call.kind()) {
    case fb::Body::SetVariable: {
      const fb::SetVariable& set = call.body<fb::SetVariable>();
      variables_.set(set.state(), set.name()->str(), std::move(call.payload<fb::SetVariable>().at(0)));
      return session_.answer<fb::SetVariable>(call.sender);
    }
    case fb::Body::GetVariable: {
      const fb::GetVariable& get = call.body<fb::GetVariable>();
      const std::optional<Value> value = variables_.find(get.state(), get.name()->str());
      return session_.answer<fb::GetVariable>(call.sender, {}, value ? Values{*value} : Values());
    }
    case fb::Body::CreateState: {
      const fb::CreateStateFields create = call.fields<fb::CreateState>();
      Variables::NamedValues values;
      for (size_t i = 0; i < create.names.size(); ++i) values[create.names[i]] = call.payload<fb::CreateState>().at(i);
      variables_.create_state(create.state, std::move(values));
      return session_.answer<fb::CreateState>(call.sender);
    }
    case fb::Body::CopyState:
      variables_.copy_state(call.body<fb::CopyState>().state(), call.body<fb::CopyState>().original());
      return session_.answer<fb::CopyState>(call.sender);
    case fb::Body::ResetState:
      variables_.reset_state(call.body<fb::ResetState>().state());
      return session_.answer<fb::ResetState>(call.sender);
    case fb::Body::DropState:
      variables_.drop_state(call.body<fb::DropState>().state());
      return session_.answer<fb::DropState>(call.sender);
    default: return session_.answer<fb::Synchronize>(call.sender);
  }
}

}  // namespace jumar::actors
