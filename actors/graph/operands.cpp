#include "actors/graph/operands.hpp"

#include "hal/device/launch.hpp"

namespace jumar::actors {
namespace {

using Variable = GraphDefinition::Variable;

const Tensor* callers_buffer(const Step& step, int output) {
  const std::vector<Tensor>& into = step.request->operands.into;
  if (into.empty()) return nullptr;
  const Tensor& buffer = into[step.outputs[output]];
  return buffer.dtype() == DType::Undefined ? nullptr : &buffer;
}

bool is_rewritten(const Step& step, size_t output) {
  return output < step.rewritten.size() && !is_absent(step.rewritten[output]);
}

hal::Device& device_of(const Step& step) { return *step.binding->resident().device; }

/// Whether a plan that was made for `placement` can use `tensor` as it lies.
bool lies_at(const Tensor& tensor, const Placement& placement, const Step& step) {
  const Placement found = placement_of(tensor);
  return found.side == placement.side && found.leading_axis == placement.leading_axis &&
         (found.side == Side::Host || hal::holding_of(tensor)->device.lock().get() == &device_of(step));
}

/// The bytes to allocate for a variable that grows: its declared capacity while that is enough, and otherwise twice
/// what it needs, so that each row is copied only a few times however long the variable grows.
size_t room_for(const Tensor& before, const Dims& after, size_t needed, const Variable& variable) {
  const auto grown = std::ranges::mismatch(after, before.shape()).in1;
  if (grown == after.end() || *grown > variable.capacity) return 2 * needed;
  const int64_t row = std::max<int64_t>(static_cast<int64_t>(needed) / *grown, 1);
  return row * std::min(variable.capacity, kMaxTensorBytes / row);
}

std::optional<size_t> index_in(const std::vector<int>& list, size_t item) {
  const auto found = std::ranges::find(list, static_cast<int>(item));
  if (found == list.end()) return std::nullopt;
  return found - list.begin();
}

/// Which of the step's inputs is the variable, if any is.
std::optional<size_t> input_of(const Variable& variable, const Step& step) {
  if (variable.input < 0) return std::nullopt;
  const size_t position = step.request->operands.root->position_of(variable.input);
  return step.is_first ? position : index_in(step.first_inputs, position);
}

/// An output that the plan makes from a variable's bytes, without writing the first `kept` of them.
struct Update {
  int output = 0;
  int input = 0;
  size_t kept = 0;
  size_t bytes = 0;  // of the output

  /// Whether it only appends, and so can extend the variable in place.
  bool appends_to(const Tensor& variable) const { return kept == variable.byte_size(); }
};

template <class Visit>
void for_each_update(const Step& step, const GraphDefinition& definition, const Visit& visit) {
  if (definition.variables().empty()) return;
  const CompiledSlice& compiled = *step.variant->compiled;
  for (const PlanBuffer& buffer : compiled.plan.buffers) {
    const int input = buffer.home == PlanBuffer::Home::Output ? compiled.boundary.output(buffer.index).grows_from : -1;
    if (input < 0) continue;
    const auto kept = static_cast<size_t>(buffer.kept.evaluate(step.symbols));
    const auto bytes = static_cast<size_t>(buffer.bytes.evaluate(step.symbols));
    visit(Update{buffer.index, input, kept, bytes}, step.inputs[input].tensor);
  }
}

/// The bytes to allocate for the variable's next value.
size_t room_for(const Update& update, const Step& step, const GraphDefinition& definition) {
  const auto& results = step.variant->compiled->routing.results;
  const auto result = std::ranges::find(results, std::ssize(step.inputs) + update.output, &Routing::Result::slot);
  return room_for(step.inputs[update.input].tensor, step.binding->output_shape(update.output), update.bytes,
                  *definition.variable_written_by(step.outputs[result->output]));
}

[[noreturn]] void fail_lost(const Step& step, size_t input, const GraphDefinition& definition) {
  for (const Variable& variable : definition.variables()) {
    if (input_of(variable, step) == input) {
      fail(ErrorCode::DeviceFault, "the variable '{}' was lost when its device was reset; set it again", variable.name);
    }
  }
  fail(ErrorCode::DeviceFault, "the value '{}' was lost when its device was reset or closed",
       step.variant->compiled->signature.inputs[input].name);
}

}  // namespace

Placement placement_of(const Tensor& tensor) {
  if (!hal::is_opaque(tensor)) return {};
  const hal::Holding& holding = *hal::holding_of(tensor);
  return {holding.side, holding.leading_axis};
}

std::optional<int> device_of_operands(const Step& step) {
  for (const Value& input : step.inputs) {
    if (hal::side_of(input.tensor) == Side::Device) return hal::holding_of(input.tensor)->rank;
  }
  for (const Tensor& buffer : step.request->operands.into) {
    if (hal::side_of(buffer) == Side::Device) return hal::holding_of(buffer)->rank;
  }
  return std::nullopt;
}

void ask_boundary(Step& step, const GraphDefinition& definition, Side own_side) {
  std::vector<Placement>& inputs = step.boundary.inputs;
  std::vector<Placement>& outputs = step.boundary.outputs;
  inputs.clear();
  outputs.assign(step.outputs.size(), {});
  for (const Value& input : step.inputs) inputs.push_back(placement_of(input.tensor));
  for (int output = 0; output < std::ssize(outputs); ++output) {
    if (const Tensor* buffer = callers_buffer(step, output)) outputs[output].side = hal::side_of(*buffer);
    if (definition.variable_written_by(step.outputs[output]) != nullptr) outputs[output].side = own_side;
  }
  for (const Variable& variable : definition.variables()) {
    const std::optional<size_t> position = input_of(variable, step);
    if (!position) continue;
    const Value& value = step.inputs[*position];
    if (value.kind != ValueKind::Tensor || value.tensor.dtype() == DType::String) continue;
    Placement& input = inputs[*position];
    // Reordering what lies in a card's memory is left to a plan, or it would pass through the host.
    input.movable = variable.may_grow && (input.side == Side::Host || value.tensor.size() == 0);
    if (own_side == Side::Device) input.side = own_side;
    const std::optional<size_t> output = variable.may_grow ? index_in(step.outputs, variable.output) : std::nullopt;
    if (output) outputs[*output].grows_from = static_cast<int>(*position);
  }
}

bool serves(const Variant& variant, const Boundary& boundary) {
  if (variant.asked.outputs != boundary.outputs) return false;
  for (size_t i = 0; i < boundary.inputs.size(); ++i) {
    const Placement& found = boundary.inputs[i];
    const Placement planned = variant.compiled->boundary.input(i);
    if (found.side != variant.asked.inputs[i].side) return false;
    if (found.leading_axis != planned.leading_axis && !(found.movable && planned.movable)) return false;
  }
  return true;
}

Tensor InputMove::carry_out(hal::Device& device, hal::Traffic& traffic) const {
  Tensor copy = allocate_with_room(device, tensor.dtype(), tensor.shape(), placement.leading_axis, needed, room);
  hal::copy_tensor(tensor, copy, &traffic);
  return copy;
}

std::vector<InputMove> moves_for(const Step& step, const GraphDefinition& definition) {
  const CompiledSlice& compiled = *step.variant->compiled;
  std::vector<InputMove> moves;
  const auto add = [&](size_t input) -> InputMove& {
    if (hal::is_lost(step.inputs[input].tensor)) fail_lost(step, input, definition);
    const auto known = std::ranges::find(moves, input, &InputMove::input);
    if (known != moves.end()) return *known;
    return moves.emplace_back(input, step.inputs[input].tensor, compiled.boundary.input(input));
  };
  for (size_t input = 0; input < step.inputs.size(); ++input) {
    if (!lies_at(step.inputs[input].tensor, compiled.boundary.input(input), step)) add(input);
  }
  for_each_update(step, definition, [&](const Update& update, const Tensor& variable) {
    if (!update.appends_to(variable)) return;
    const hal::Holding* holding = hal::holding_of(variable);
    const bool has_room = holding != nullptr && holding->capacity >= update.bytes;
    if (has_room && lies_at(variable, compiled.boundary.input(update.input), step)) return;
    InputMove& move = add(update.input);
    move.needed = update.bytes;
    move.room = room_for(update, step, definition);
  });
  return moves;
}

std::vector<std::pair<int, Rewrite>> rewrites_for(const Step& step, const GraphDefinition& definition) {
  std::vector<std::pair<int, Rewrite>> rewrites;
  if (!step.rewritten.empty()) return rewrites;
  for_each_update(step, definition, [&](const Update& update, const Tensor& variable) {
    if (update.appends_to(variable)) return;
    const bool grows = update.bytes > variable.byte_size();
    const Dims& shape = grows ? step.binding->output_shape(update.output) : variable.shape();
    const size_t room = grows ? room_for(update, step, definition) : 0;
    rewrites.emplace_back(update.output, Rewrite(variable, shape, {update.kept, update.bytes}, room));
  });
  return rewrites;
}

void find_buffers(Step& step, const GraphDefinition& definition) {
  const CompiledSlice& compiled = *step.variant->compiled;
  if (step.into.size() < compiled.plan.outputs.size()) step.into.resize(compiled.plan.outputs.size());
  for (const Routing::Result& result : compiled.routing.results) {
    const int output = result.slot - static_cast<int>(step.inputs.size());
    const Type& type = compiled.plan.outputs[output];
    if (type.boxed()) continue;
    const Dims& shape = step.binding->output_shape(output);
    const Placement placement = compiled.boundary.output(output);
    Tensor& target = step.into[output].tensor;
    if (const Tensor* buffer = callers_buffer(step, result.output)) {
      if (buffer->dtype() == type.dtype && buffer->shape() == shape && lies_at(*buffer, placement, step)) {
        target = *buffer;
      }
    } else if (placement.grows_from >= 0) {
      const Value& start = is_rewritten(step, output) ? step.rewritten[output] : step.inputs[placement.grows_from];
      target = hal::hold(type.dtype, shape, *hal::holding_of(start.tensor));
    } else if (definition.variable_written_by(step.outputs[result.output]) != nullptr && placement.side == Side::Host) {
      target = hal::allocate_tensor(device_of(step), type.dtype, shape, placement.leading_axis);
    }
  }
}

bool wrote_to_caller(const Step& step, const Routing::Result& result) {
  return callers_buffer(step, result.output) != nullptr && !is_absent(step.into[result.slot - step.inputs.size()]);
}

Value& value_in(Step& step, size_t slot) {
  if (slot < step.inputs.size()) return step.inputs[slot];
  const size_t output = slot - step.inputs.size();
  if (is_rewritten(step, output)) return step.rewritten[output];
  if (!is_absent(step.into[output])) return step.into[output];
  Value& value = step.launch->outputs()[output];
  // A launch does not know in which order of axes its plan writes, so that is added here.
  const int leading_axis = step.variant->compiled->boundary.output(output).leading_axis;
  if (leading_axis != placement_of(value.tensor).leading_axis) {
    hal::Holding holding = *hal::holding_of(value.tensor);
    holding.leading_axis = leading_axis;
    value.tensor = hal::hold(value.tensor.dtype(), value.tensor.shape(), std::move(holding));
  }
  return value;
}

}  // namespace jumar::actors
