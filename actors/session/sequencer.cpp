#include "actors/session/sequencer.hpp"

#include <algorithm>

namespace jumar::actors {
namespace {

Turns::Claim variable_claim(const std::string& name, bool writes) { return {"variable " + name, writes}; }
Turns::Claim stream_claim(uint64_t stream) { return {"stream " + std::to_string(stream)}; }

std::vector<Turns::Claim> claims_of(const fb::Synchronize& point) {
  std::vector<Turns::Claim> claims;
  if (point.stream() != 0) claims.push_back(stream_claim(point.stream()));
  if (point.event() != 0) claims.push_back({"event " + std::to_string(point.event()), point.record()});
  return claims;
}

void forward(const Address& session, const RequestPtr& request) {
  send(session, request->link().graph, Message::of<fb::Run>(request->id, request->goal).with(request));
}

}  // namespace

void Sequencer::receive(Stage& stage, const Address& session, const Message& message) {
  switch (message.kind()) {
    case fb::Body::Run: enter(session, message.cargo<RequestState>()); break;
    case fb::Body::Cancel: cancel(session, message.cargo<RequestState>()); break;
    case fb::Body::Done: {
      const RequestPtr request = message.cargo<RequestState>();
      if (!request->error) write_variables(*request);
      if (turns_.contains(request->id)) turns_.leave(request->id);
      request->end();
      break;
    }
    case fb::Body::SetVariable: {
      const std::string name = message.body<fb::SetVariable>().name()->str();
      answer_in_turn(stage.next_id(), {variable_claim(name, true)}, message.reply,
                     [this, name, value = message.cargo<Value>()] {
                       variables_[name] = std::move(*value);
                       return std::any();
                     });
      break;
    }
    case fb::Body::GetVariable: {
      const std::string name = message.body<fb::GetVariable>().name()->str();
      answer_in_turn(stage.next_id(), {variable_claim(name, false)}, message.reply, [this, name] {
        const auto found = variables_.find(name);
        return std::any(found == variables_.end() ? std::nullopt : std::optional(found->second));
      });
      break;
    }
    default:
      answer_in_turn(stage.next_id(), claims_of(message.body<fb::Synchronize>()), message.reply,
                     [] { return std::any(); });
  }
  turns_.run();
}

void Sequencer::answer_in_turn(uint64_t ticket, std::vector<Turns::Claim> claims, ReplyPtr reply,
                               std::function<std::any()> action) {
  turns_.enter(ticket, std::move(claims), [this, ticket, reply = std::move(reply), action = std::move(action)] {
    std::any answer = action();
    turns_.leave(ticket);
    if (reply) reply->give(std::move(answer));
  });
}

void Sequencer::enter(const Address& session, const RequestPtr& request) {
  if (request->stopped()) return forward(session, request);
  std::vector<Turns::Claim> claims;
  if (request->stream != 0) claims.push_back(stream_claim(request->stream));
  if (request->link().definition->has_collectives()) {
    claims.push_back({"rank " + std::to_string(request->device.value_or(0))});
  }
  for (const GraphDefinition::Variable& variable : request->link().definition->variables()) {
    claims.push_back(variable_claim(variable.name, variable.output >= 0));
  }
  turns_.enter(request->id, std::move(claims), [this, session, request] {
    try {
      read_variables(*request);
    } catch (...) {
      request->error = current_error();
    }
    forward(session, request);
  });
}

/// Every request goes to its graph, which counts it, and ends a stopped one at once.
void Sequencer::cancel(const Address& session, const RequestPtr& request) {
  if (turns_.is_waiting(request->id)) {
    turns_.leave(request->id);
    forward(session, request);
  } else if (turns_.contains(request->id)) {
    send(session, request->link().graph, Message::of<fb::Cancel>(request->id).with(request));
  }
}

void Sequencer::read_variables(RequestState& request) const {
  const GraphDefinition& definition = *request.link().definition;
  for (const GraphDefinition::Variable& variable : definition.variables()) {
    if (variable.input < 0) continue;
    const auto found = variables_.find(variable.name);
    std::optional<Value> value = found == variables_.end() ? definition.default_of(variable.input) : found->second;
    if (!value) fail(ErrorCode::NotFound, "the variable '{}' has no value; set it first", variable.name);
    definition.check(variable.input, *value, true);
    request.inputs[request.root->position_of(variable.input)] = std::move(*value);
  }
}

void Sequencer::write_variables(RequestState& request) {
  const GraphDefinition& definition = *request.link().definition;
  if (definition.variables().empty()) return;
  for (const GraphDefinition::Variable& variable : definition.variables()) {
    if (variable.output >= 0) variables_[variable.name] = request.outputs[variable.output];
  }
  Outputs shown;
  for (const int output : definition.outputs()) {
    Value& value = request.outputs[output];
    const auto shares_bytes = [&](const GraphDefinition::Variable& variable) {
      return variable.output >= 0 && value.tensor.data() &&
             variables_[variable.name].tensor.data() == value.tensor.data();
    };
    // The caller may write to what it gets.
    for (const GraphDefinition::Variable& variable : definition.variables()) {
      if (shares_bytes(variable)) variables_[variable.name] = detach(variables_[variable.name]);
    }
    shown.push_back(std::move(value));
  }
  request.outputs = std::move(shown);
}

}  // namespace jumar::actors
