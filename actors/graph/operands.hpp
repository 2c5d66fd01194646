#pragma once

#include "actors/graph/rewrite.hpp"
#include "actors/graph/slice_table.hpp"

// Where the inputs and outputs of a step lie: what it asks of a plan, and what the plan that it got asks in turn.

namespace jumar::actors {

Placement placement_of(const Tensor& tensor);
/// The device in whose own memory an operand of the step lies, if any.
std::optional<int> device_of_operands(const Step& step);

/// Sets step.boundary. Variables belong on `own_side`; all else is taken where it lies.
void ask_boundary(Step& step, const GraphDefinition& definition, Side own_side);
/// Whether a step that asks for `boundary` can run on `variant`.
bool serves(const Variant& variant, const Boundary& boundary);

/// An input that must be copied before its step can run: to its device, into the plan's order, or to more room.
struct InputMove {
  size_t input = 0;
  Tensor tensor;
  Placement placement;
  size_t needed = 0;  // bytes
  size_t room = 0;    // with those to grow into

  /// Returns the copy. It may block.
  Tensor carry_out(hal::Device& device, hal::Traffic& traffic) const;
};

/// The moves that a step needs once it has a binding. Throws for an input that was lost with its device.
std::vector<InputMove> moves_for(const Step& step, const GraphDefinition& definition);
/// For a step that needs no move: the plan's outputs that start as copies of variables, and how to make those.
std::vector<std::pair<int, Rewrite>> rewrites_for(const Step& step, const GraphDefinition& definition);

/// Sets step.into to the tensors that the plan writes to: the caller's buffers where they fit, and variables.
void find_buffers(Step& step, const GraphDefinition& definition);
/// After the launch: whether the plan wrote `result` straight to the caller's buffer.
bool wrote_to_caller(const Step& step, const Routing::Result& result);
/// After the launch: the value in one of the step's slots.
Value& value_in(Step& step, size_t slot);

}  // namespace jumar::actors
