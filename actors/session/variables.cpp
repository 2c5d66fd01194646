#include "actors/session/variables.hpp"

#include "hal/device/device_tensor.hpp"
#include "messages/values/fail.hpp"

namespace jumar::actors {
namespace {

/// The same values for a second holder. Only one holder may append to a tensor in place, so these have no room to grow,
/// and are moved when they first need some.
Variables::NamedValues share(Variables::NamedValues values) {
  for (auto& [name, value] : values) {
    const hal::Holding* original = hal::holding_of(value.tensor);
    if (original == nullptr) continue;
    hal::Holding holding = *original;
    holding.capacity = value.tensor.byte_size();
    value.tensor = hal::hold(value.tensor.dtype(), value.tensor.shape(), std::move(holding));
  }
  return values;
}

}  // namespace

Variables::State& Variables::state_with_id(uint64_t id) {
  const auto found = states_.find(id);
  if (found == states_.end()) fail(ErrorCode::NotFound, "the state was dropped, or belongs to another session");
  return found->second;
}

void Variables::create_state(uint64_t state, NamedValues first_values) {
  states_[state] = {share(first_values), std::move(first_values)};
}

void Variables::copy_state(uint64_t state, uint64_t original) {
  const State& source = state_with_id(original);
  states_[state] = {share(source.values), source.first_values};
}

void Variables::reset_state(uint64_t state) {
  State& target = state_with_id(state);
  target.values = share(target.first_values);
}

void Variables::drop_state(uint64_t state) {
  if (state == 0) fail(ErrorCode::InvalidArgument, "the default state cannot be dropped; reset it instead");
  state_with_id(state);
  states_.erase(state);
}

void Variables::set(uint64_t state, const std::string& name, Value value) {
  state_with_id(state).values[name] = std::move(value);
}

std::optional<Value> Variables::find(uint64_t state, const std::string& name) {
  const NamedValues& values = state_with_id(state).values;
  const auto found = values.find(name);
  if (found == values.end()) return std::nullopt;
  return found->second;
}

void Variables::read(uint64_t state, const GraphDefinition& definition, RequestOperands& operands) {
  if (!definition.variables().empty()) state_with_id(state);
  for (const GraphDefinition::Variable& variable : definition.variables()) {
    if (variable.input < 0) continue;
    std::optional<Value> value = find(state, variable.name);
    if (!value) value = definition.default_of(variable.input);
    if (!value) fail(ErrorCode::NotFound, "the variable '{}' has no value; set it first", variable.name);
    definition.check(variable.input, *value, true);
    operands.inputs[operands.root->position_of(variable.input)] = std::move(*value);
  }
}

void Variables::write(uint64_t state, const GraphDefinition& definition, const Root& root, RequestResults& results) {
  if (definition.variables().empty()) return;
  NamedValues& values = state_with_id(state).values;
  Values& outputs = results.outputs;
  for (const GraphDefinition::Variable& variable : definition.variables()) {
    if (variable.output >= 0) {
      values[variable.name] = outputs[variable.output];
      continue;
    }
    // The variable was only read. If it had to be moved, it stays where the plan wanted it.
    for (const auto& [position, moved] : results.moved_inputs) {
      if (position == root.position_of(variable.input)) values[variable.name] = moved;
    }
    if (!values.contains(variable.name)) values[variable.name] = definition.default_of(variable.input).value();
  }
  results.moved_inputs.clear();

  const std::vector<int>& shown = definition.outputs();
  for (size_t i = 0; i < shown.size(); ++i) std::swap(outputs[i], outputs[shown[i]]);
  outputs.resize(shown.size());
}

}  // namespace jumar::actors
