#include "actors/graph/step_table.hpp"

#include <numeric>

namespace jumar::actors {
namespace {

constexpr size_t kMaxUnusedSteps = 64;

bool holds_credit(StepState state) { return state >= StepState::Merging; }

}  // namespace

Step& StepTable::add(GraphRequest& request, const Region& region, bool is_first) {
  std::list<Step>& unused = in_state(StepState::Unused);
  if (unused.empty()) {
    unused.emplace_back();
    unused.back().position = unused.begin();
  }
  Step& step = unused.back();
  step.request = &request;
  step.slice = &graph_.slices.slice_of(region, is_first);
  step.is_first = is_first;
  step.is_guessed = false;
  ++step.slice->steps;
  request.steps.push_back(&step);
  transition(step, StepState::Unrouted);
  return step;
}

Step& StepTable::add_first(GraphRequest& request, Values& inputs) {
  Step& step = add(request, request.operands.root->region, true);
  step.inputs.swap(inputs);
  step.outputs.resize(graph_.definition->model().outputs().size());
  std::iota(step.outputs.begin(), step.outputs.end(), 0);
  return step;
}

Step& StepTable::add_after(const Step& step, const Continuation& continuation) {
  Step& next = add(*step.request, continuation.region, false);
  next.outputs.clear();
  for (const int output : continuation.outputs) next.outputs.push_back(step.outputs[output]);
  next.first_inputs.clear();
  if (graph_.definition->variables().empty()) return next;
  for (const int slot : continuation.inputs) {
    if (slot >= std::ssize(step.inputs)) {
      next.first_inputs.push_back(-1);
    } else {
      next.first_inputs.push_back(step.is_first ? slot : step.first_inputs[slot]);
    }
  }
  return next;
}

void StepTable::transition(Step& step, StepState next) {
  const StepState previous = step.state;
  JUMAR_ASSERT(previous != StepState::Running || next == StepState::Finished);  // the device uses it until then
  JUMAR_ASSERT(!holds_credit(next) || step.credit != Credit::None);

  if (previous == StepState::Queued) credits_.dequeue(step);
  if (!holds_credit(next)) credits_.give_back(step);
  if (next == StepState::Unrouted || next == StepState::Unused) forget_decisions(step);
  if (next == StepState::Unused) leave_request(step);
  if (next == StepState::Queued) credits_.enqueue(step);
  // A long launch may let a short step have the extra credit.
  if (next == StepState::Running) credits_.reconsider(CreditScheduler::credits_of(step));

  step.state = next;
  std::list<Step>& list = in_state(next);
  list.splice(list.end(), in_state(previous), step.position);
  if (next == StepState::Unused && list.size() > kMaxUnusedSteps) list.pop_front();
}

uint64_t StepTable::await(Step& step, StepState next) {
  transition(step, next);
  step.ticket = graph_.next_id();
  return step.ticket;
}

Step* StepTable::find(StepState state, uint64_t ticket) {
  for (Step& step : in_state(state)) {
    if (step.ticket == ticket) return &step;
  }
  return nullptr;
}

void StepTable::forget_decisions(Step& step) {
  if (step.device >= 0) --graph_.devices[step.device].steps;
  step.device = -1;
  step.variant.reset();
  step.binding.reset();
  step.rewritten.clear();
}

void StepTable::leave_request(Step& step) {
  std::erase(step.request->steps, &step);
  --step.slice->steps;
  step.inputs.clear();
}

}  // namespace jumar::actors
