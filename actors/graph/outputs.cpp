#include "actors/graph/outputs.hpp"

#include "actors/graph/copies.hpp"

namespace jumar::actors {
namespace {

/// An output that a plan wrote straight to its buffer is absent from the request's results.
std::vector<size_t> outputs_for_buffers(const GraphRequest& request, const Model& model) {
  std::vector<size_t> indices;
  for (size_t i = 0; i < request.operands.into.size(); ++i) {
    const Tensor& buffer = request.operands.into[i];
    const Value& output = request.results.outputs[i];
    if (buffer.dtype() == DType::Undefined || is_absent(output)) continue;
    const bool is_tensor = output.kind == ValueKind::Tensor;
    if (!is_tensor || output.tensor.dtype() != buffer.dtype() || output.tensor.shape() != buffer.shape()) {
      fail(ErrorCode::InvalidArgument, "the buffer for the output '{}' is {}, but the output is {}",
           model.outputs()[i].name, buffer.describe(), is_tensor ? output.tensor.describe() : "not a tensor");
    }
    indices.push_back(i);
  }
  return indices;
}

std::vector<size_t> variables_shared_with_caller(const Values& outputs, const GraphDefinition& definition) {
  std::vector<size_t> indices;
  for (const GraphDefinition::Variable& variable : definition.variables()) {
    if (variable.output < 0) continue;
    const std::byte* bytes = outputs[variable.output].tensor.data();
    const auto has_same_bytes = [&](int shown) { return outputs[shown].tensor.data() == bytes; };
    if (bytes != nullptr && std::ranges::any_of(definition.outputs(), has_same_bytes)) {
      indices.push_back(variable.output);
    }
  }
  return indices;
}

}  // namespace

bool start_output_copies(const GraphContext& graph, GraphRequest& request) {
  Values& outputs = request.results.outputs;
  const std::vector<size_t> for_buffers = outputs_for_buffers(request, graph.definition->model());
  const std::vector<size_t> shared = variables_shared_with_caller(outputs, *graph.definition);
  if (for_buffers.empty() && shared.empty()) return false;

  Values targets;
  for (const size_t i : for_buffers) targets.emplace_back(request.operands.into[i]);
  for (const size_t i : shared) targets.push_back(outputs[i]);
  const CopyCost cost = cost_of_copying(targets);

  request.phase = GraphRequest::Phase::CopyingOutputs;
  auto copy = [outputs = std::move(outputs), into = request.operands.into, for_buffers,
               shared](hal::Traffic& traffic) mutable {
    for (const size_t i : shared) outputs[i] = detach(outputs[i]);
    for (const size_t i : for_buffers) {
      hal::copy_tensor(outputs[i].tensor, into[i], &traffic);
      outputs[i] = Value();
    }
    return std::move(outputs);
  };
  start_copy(graph, request, 0, cost, std::move(copy));
  return true;
}

void outputs_copied(GraphRequest& request, Values outputs) {
  request.phase = GraphRequest::Phase::OutputsCopied;
  request.results.outputs = std::move(outputs);
}

void return_buffers(GraphRequest& request) {
  std::vector<Tensor>& into = request.operands.into;
  for (size_t i = 0; i < into.size(); ++i) {
    if (into[i].dtype() != DType::Undefined) request.results.outputs[i].tensor = std::move(into[i]);
  }
}

}  // namespace jumar::actors
