#include "actors/graph/admission.hpp"

#include "hal/device/device_tensor.hpp"

namespace jumar::actors {
namespace {

/// The caller's buffers skip the outputs that are bound to variables. This leaves a gap for each of those.
std::vector<Tensor> in_model_order(std::vector<Tensor> buffers, const GraphDefinition& definition) {
  const std::vector<int>& outputs = definition.outputs();
  const size_t given = buffers.size();
  if (given > outputs.size()) {
    fail(ErrorCode::InvalidArgument, "{} buffers were given for {} outputs", given, outputs.size());
  }
  buffers.resize(definition.model().outputs().size());
  for (size_t i = given; i-- > 0;) std::swap(buffers[i], buffers[outputs[i]]);
  return buffers;
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto* first = static_cast<const std::byte*>(hal::address_of(a));
  const auto* second = static_cast<const std::byte*>(hal::address_of(b));
  if (first == nullptr || second == nullptr) return false;
  return first < second + b.byte_size() && second < first + a.byte_size() && hal::side_of(a) == hal::side_of(b);
}

/// A kernel may write an output while others still read the inputs, so no buffer may overlap another or an input.
void check_buffers(const RequestOperands& operands, const Model& model) {
  for (size_t output = 0; output < operands.into.size(); ++output) {
    const Tensor& buffer = operands.into[output];
    if (buffer.dtype() == DType::String || (buffer.size() > 0 && hal::address_of(buffer) == nullptr)) {
      fail(ErrorCode::InvalidArgument, "the buffer for the output '{}' must have memory, and hold no strings",
           model.outputs()[output].name);
    }
    const auto overlaps_input = [&](const Value& input) { return overlap(buffer, input.tensor); };
    const auto overlaps_buffer = [&](const Tensor& other) { return &other != &buffer && overlap(buffer, other); };
    if (std::ranges::any_of(operands.inputs, overlaps_input) || std::ranges::any_of(operands.into, overlaps_buffer)) {
      fail(ErrorCode::InvalidArgument, "an output's buffer overlaps an input or another buffer");
    }
  }
}

}  // namespace

const Address& AdmittedRequest::entry() const {
  const bool takes_turns = fields.stream != 0 || (fields.goal == fb::Goal::Run && link->definition->orders_requests());
  return takes_turns ? link->session : link->graph;
}

AdmittedRequest admit(GraphPort& port, Inputs inputs, RunOptions& options, fb::Goal goal) {
  AdmittedRequest request{port.admit()};
  fb::RunFields& fields = request.fields;
  fields.request = port.context->next_id();
  fields.goal = goal;
  fields.graph = request.link->number;
  fields.priority = options.priority;
  fields.device = options.device;
  fields.stream = options.stream.id;
  fields.state = options.state.id;
  fields.admitted_ns = port.context->executor().now().count();
  try {
    const GraphDefinition& definition = *request.link->definition;
    RequestOperands& operands = request.operands;
    const bool needs_data = goal == fb::Goal::Run;
    operands.root = definition.arrange(std::move(inputs), needs_data, operands.inputs);
    if (!options.into.empty()) operands.into = in_model_order(std::move(options.into), definition);
    if (needs_data) check_buffers(operands, definition.model());
  } catch (...) {
    request.reject(current_error());
  }
  return request;
}

}  // namespace jumar::actors
