#include "actors/session/variables.hpp"

namespace jumar::actors {

std::optional<Value> Variables::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

void Variables::read(RequestState& request) const {
  const GraphDefinition& definition = *request.link().definition;
  for (const GraphDefinition::Variable& variable : definition.variables()) {
    if (variable.input < 0) continue;
    std::optional<Value> value = find(variable.name);
    if (!value) value = definition.default_of(variable.input);
    if (!value) fail(ErrorCode::NotFound, "the variable '{}' has no value; set it first", variable.name);
    definition.check(variable.input, *value, true);
    request.inputs[request.root->position_of(variable.input)] = std::move(*value);
  }
}

void Variables::write(RequestState& request) {
  const GraphDefinition& definition = *request.link().definition;
  if (definition.variables().empty()) return;
  const std::vector<int>& shown = definition.outputs();
  for (const GraphDefinition::Variable& variable : definition.variables()) {
    if (variable.output >= 0) {
      const Value& value = request.outputs[variable.output];
      // The caller may write to what it gets.
      const auto shares_bytes = [&](int output) {
        return request.outputs[output].tensor.data() == value.tensor.data();
      };
      set(variable.name, value.tensor.data() && std::ranges::any_of(shown, shares_bytes) ? detach(value) : value);
    } else if (const auto moved = request.moved.find(request.root->position_of(variable.input));
               moved != request.moved.end()) {
      set(variable.name, moved->second);
    } else if (!values_.contains(variable.name)) {
      set(variable.name, *definition.default_of(variable.input));
    }
  }
  for (size_t i = 0; i < shown.size(); ++i) std::swap(request.outputs[i], request.outputs[shown[i]]);
  request.outputs.resize(shown.size());
}

}  // namespace jumar::actors
