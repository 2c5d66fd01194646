#include "pending_request.hpp"

#include <algorithm>
#include <coroutine>

#include "protocol/tensors.hpp"

namespace jumar::serve {
namespace {

/// Beside a request that takes longer, waking other threads costs little.
constexpr std::chrono::milliseconds kQuickRequest{1};
constexpr std::chrono::milliseconds kLongestLoan{3};

}  // namespace

/// A coroutine that starts at once, and that nothing waits for.
struct PendingRequest::Coroutine {
  struct promise_type {
    Coroutine get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

bool PendingRequest::submit(ModelPtr model, SequencePtr sequence) {
  auto [inputs, options] = begin(std::move(model), std::move(sequence));
  const auto callback = [self = shared_from_this()](const Result& result) { self->finish(result); };
  const Request running = model_->graph().submit(std::move(inputs), callback, std::move(options));
  cancellation_->watch(running);
  return !running.refused();
}

void PendingRequest::run_briefly(ModelPtr model) {
  auto [inputs, options] = begin(std::move(model), nullptr);
  const Request running = model_->graph().submit(std::move(inputs), std::move(options));
  if (!running.wait_for(kLongestLoan)) cancellation_->watch(running);
  finish_when_done(shared_from_this(), running);
}

PendingRequest::Coroutine PendingRequest::finish_when_done(std::shared_ptr<PendingRequest> self, Request running) {
  Result result;
  try {
    result.outputs = co_await running;
  } catch (const Error& error) {
    result.error = error;
  }
  self->cancellation_->forget_finished();  // a request without a callback holds on to its outputs
  self->finish(result);
}

std::pair<Inputs, RunOptions> PendingRequest::begin(ModelPtr model, SequencePtr sequence) {
  model_ = std::move(model);
  sequence_ = std::move(sequence);
  choose_outputs();
  Inputs inputs;
  for (NamedTensor& input : request_.inputs) inputs.add(std::move(input.name), std::move(input.tensor));
  if (model_->wants_example(inputs)) example_ = inputs;

  RunOptions options{.timeout = request_.timeout, .priority = request_.priority};
  if (sequence_) {
    options.state = sequence_->state;
    ++sequence_->unfinished_requests;
  }
  model_->metrics().in_flight.Increment();
  return {std::move(inputs), std::move(options)};
}

void PendingRequest::choose_outputs() {
  if (request_.outputs.empty()) {
    for (const TensorMetadata& output : model_->interface().outputs) request_.outputs.push_back({output.name});
  }
  for (const RequestedOutput& output : request_.outputs) {
    const size_t position = model_->find_output(output.name);
    if (std::ranges::count(output_positions_, position) > 0) malformed("the output '{}' is named twice", output.name);
    output_positions_.push_back(position);
  }
}

void PendingRequest::finish(const Result& result) {
  const Clock::time_point now = Clock::now();
  model_->metrics().in_flight.Decrement();
  model_->set_quick(now - began_ < kQuickRequest);
  if (sequence_) {
    sequence_->last_used = now;
    --sequence_->unfinished_requests;
  }
  if (result.error && sequence_ && request_.sequence.start) sequence_->start_failed = true;
  // A request may have been queued before its sequence's start failed. It must neither succeed nor reopen the sequence.
  const bool never_opened = sequence_ && sequence_->start_failed && !request_.sequence.start;
  if (result.error && undo_ && !never_opened) undo_();
  InferResponse response;
  try {
    if (result.error) throw Error(*result.error);
    if (never_opened) {
      malformed("the sequence {} is not open: its sequence_start failed while this request waited",
                request_.sequence.id);
    }
    response = response_for(result.outputs);
    if (example_) model_->set_example(std::move(*example_));
  } catch (...) {
    return fail();
  }
  reply_({std::move(response)});
}

InferResponse PendingRequest::response_for(const Outputs& outputs) const {
  InferResponse response{request_.model, model_->interface().version, request_.id};
  for (size_t index = 0; index < output_positions_.size(); ++index) {
    const RequestedOutput& output = request_.outputs[index];
    const Value& value = outputs[output_positions_[index]];
    if (value.kind != ValueKind::Tensor || datatype_name(value.tensor.dtype()).empty()) {
      malformed("the protocol cannot carry the type of the output '{}'", output.name);
    }
    response.outputs.push_back({output.name, value.tensor, output.binary.value_or(request_.binary_outputs)});
  }
  return response;
}

void PendingRequest::fail() const { reply_({{.model = request_.model, .id = request_.id}, current_failure()}); }

}  // namespace jumar::serve
