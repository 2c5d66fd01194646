#include "actors/graph/graph_actor.hpp"

// Requests that wait for a credit of the same variant run as one: a carrier request takes a copy of their inputs, and
// hands each its rows of the outputs. The copy lets a member end at once when it is cancelled.

namespace jumar::actors {
namespace {

int64_t rows_of(const Step& step) { return step.inputs[0].tensor.shape()[0]; }

bool may_merge(const Step& step) {
  const Boundary& boundary = step.boundary;
  return step.variant->compiled->independent_rows && std::ranges::all_of(boundary.inputs, &Placement::is_plain) &&
         std::ranges::all_of(boundary.outputs, &Placement::is_plain) && step.request->goal == fb::Goal::Run &&
         !step.request->runs_alone && !step.request->keep_trail && rows_of(step) > 0;
}

Tensor concatenate(std::span<Step* const> steps, size_t input, int64_t rows) {
  const Tensor& first = steps[0]->inputs[input].tensor;
  Dims shape = first.shape();
  shape[0] = rows;
  Tensor merged(first.dtype(), std::move(shape));
  std::byte* next = merged.data();
  for (const Step* step : steps) {
    const Tensor& part = step->inputs[input].tensor;
    next = std::copy_n(part.data(), part.byte_size(), next);
  }
  return merged;
}

/// A copy, so that no caller can reach another's rows.
Tensor cut_rows(const Tensor& merged, int64_t first, int64_t rows, int64_t total) {
  Dims shape = merged.shape();
  shape[0] = shape[0] / total * rows;
  const size_t row_bytes = merged.byte_size() / total;
  return Tensor::copy_of(merged.dtype(), std::move(shape), {merged.data() + first * row_bytes, rows * row_bytes});
}

}  // namespace

/// The first of `waiting`, or a carrier in place of it and those after it that fit.
Step& GraphActor::merge_front(Steps& waiting) {
  Step& first = waiting.front();
  const size_t limit = definition_->options().max_batch;
  if (limit == 1 || waiting.size() == 1 || !may_merge(first)) return first;
  const Signature& signature = first.variant->compiled->signature;
  const int batch = *signature.inputs[0].type.shape[0].as_symbol();

  std::vector<Step*> members;
  std::vector<int64_t> symbols = first.symbols;
  int64_t rows = 0;
  size_t looked_at = 0;
  for (auto step = waiting.begin(); step != waiting.end() && members.size() < limit && looked_at++ < 4 * limit;
       ++step) {
    if (step->variant != first.variant || !may_merge(*step)) continue;
    symbols[batch] = rows_of(*step);
    if (step->symbols != symbols) continue;
    members.push_back(&*step);
    rows += rows_of(*step);
  }
  if (members.size() < 2) return first;

  std::vector<Value> inputs;
  try {
    for (size_t input = 0; input < first.inputs.size(); ++input) inputs.emplace_back(concatenate(members, input, rows));
  } catch (const std::exception&) {
    return first;  // together they are too large
  }
  if (!signature.match(inputs, symbols)) return first;

  RequestState& carrier = *requests_.emplace_back(std::make_shared<RequestState>());
  carrier.id = stage().next_id();
  carrier.position = requests_.size() - 1;
  carrier.runs_alone = true;
  carrier.root = first.request->root;
  carrier.device = first.device;
  carrier.outputs.resize(first.outputs.size());
  Step& step = add_step(carrier, first.slice->region, true);
  step.inputs = std::move(inputs);
  step.outputs = first.outputs;
  step.variant = first.variant;
  step.symbols = std::move(symbols);
  choose_device(step);
  for (Step* member : members) {
    carrier.members.emplace_back(requests_[member->request->position], rows_of(*member));
    move(*member, merged_);
  }
  return step;
}

/// After an error each member runs again alone, so that only a bad one fails.
void GraphActor::split(RequestState& carrier) {
  int64_t total = 0;
  for (const auto& [member, rows] : carrier.members) total += rows;
  int64_t next = 0;
  for (const auto& [member, rows] : carrier.members) {
    const int64_t first = std::exchange(next, next + rows);
    if (member->position == SIZE_MAX || !member->steps) continue;  // cancelled
    if (carrier.error) {
      member->runs_alone = true;
      restart(*member->steps);
      continue;
    }
    for (size_t output = 0; output < carrier.outputs.size(); ++output) {
      member->outputs[output] = cut_rows(carrier.outputs[output].tensor, first, rows, total);
    }
    ++counters_.batched;
    retire(*member->steps);
    end_if_idle(*member);
  }
}

}  // namespace jumar::actors
