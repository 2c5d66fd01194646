#include "actors/api/calls.hpp"
#include "actors/api/request_state.hpp"
#include "actors/api/wrapped_streams.hpp"

namespace jumar {
namespace actors {
namespace {

/// Longer ones could overflow the clock.
constexpr std::chrono::hours kMaxTimeout{24 * 365 * 100};

hal::Duration bounded(hal::Duration timeout) { return std::clamp<hal::Duration>(timeout, {}, kMaxTimeout); }

/// Null if the graph was removed, in which case `state` has ended.
std::optional<AdmittedRequest> admit_for(RequestState& state, Inputs inputs, RunOptions& options,
                                         fb::Goal goal = fb::Goal::Run) {
  std::optional<AdmittedRequest> request;
  try {
    request = admit(state.port(), std::move(inputs), options, goal);
    if (options.timeout) state.set_timeout(bounded(*options.timeout));
  } catch (...) {
    if (request) {
      request->reject(current_error());
    } else {
      state.end_unsent(current_error());
    }
  }
  return request;
}

void start(RequestState& state, AdmittedRequest& request) {
  const uint64_t stream = request.fields.stream;
  if (stream == 0) return state.start(request);
  try {
    const auto on_stream_failure = [weak = state.weak_from_this()] {
      if (const RequestPtr waiting = weak.lock()) waiting->stop(fb::StopReason::StreamFailed);
    };
    state.port().context->wrapped_streams()->put(stream, [&] { state.start(request); }, on_stream_failure);
  } catch (...) {
    request.reject(current_error());
    state.start(request);
  }
}

/// Starts the request, and lends the calling thread to the session until it has ended.
void run_to_end(RequestState& state, AdmittedRequest& request, const std::function<bool()>& interrupted = {}) {
  const auto start_request = [&] { start(state, request); };
  if (!interrupted) {
    state.wait(std::nullopt, start_request);
    return;
  }
  const auto cancel = [&] {
    state.stop(fb::StopReason::Cancelled);
    state.wait(std::nullopt);
  };
  bool done = state.wait_until_alarm(start_request);
  try {
    while (!done && !interrupted()) done = state.wait_until_alarm();
  } catch (...) {
    cancel();
    throw;
  }
  if (!done) cancel();
}

/// A request that only compiles takes no turn, so it brings the variables' shapes along.
void add_variable_shapes(AdmittedRequest& request, ActorContext& context) {
  const GraphDefinition& definition = *request.link->definition;
  const Gear* gear = request.fields.gear ? &definition.options().gears.at(*request.fields.gear) : nullptr;
  for (const GraphDefinition::Variable& variable : definition.variables()) {
    if (variable.input < 0) continue;
    std::optional<Value> value;
    if (gear == nullptr) value = peek_variable(context, request.link->session, variable.name);
    if (gear == nullptr && !value) value = definition.default_of(variable.input);
    if (!value) value = definition.placeholder(variable.input, gear);
    definition.check(variable.input, *value, false);
    request.operands.inputs[request.operands.root->position_of(variable.input)] = std::move(*value);
  }
}

/// Compiles or loads the graph for `inputs`, on each device.
void prepare(const PortPtr& port, fb::Goal goal, const Inputs& inputs, const std::vector<Tensor>& into,
             std::optional<int> gear = std::nullopt) {
  const auto devices = static_cast<int>(inspect(*port).devices.size());
  for (int device = 0; device < devices; ++device) {
    const RequestPtr state = RequestState::make(port);
    RunOptions options{.into = into, .device = device};
    if (std::optional<AdmittedRequest> request = admit_for(*state, inputs, options, goal)) {
      request->fields.gear = gear;
      try {
        if (!request->is_rejected()) add_variable_shapes(*request, *port->context);
      } catch (...) {
        request->reject(current_error());
      }
      run_to_end(*state, *request);
    }
    state->results();  // throws the error
  }
}

/// The same for each gear, or else for the shapes that the model declares.
void prepare_as_declared(const PortPtr& port, fb::Goal goal, const std::vector<Tensor>& into) {
  const DefinitionPtr definition = port->link()->definition;
  const auto inputs_for = [&](const Gear* gear) {
    Inputs inputs;
    for (const int input : definition->inputs()) {
      const ValueInfo& info = definition->model().inputs()[input];
      if (!info.has_default) inputs.add(info.name, definition->placeholder(input, gear));
    }
    return inputs;
  };
  const std::vector<Gear>& gears = definition->options().gears;
  if (gears.empty()) prepare(port, goal, inputs_for(nullptr), into);
  for (int gear = 0; gear < std::ssize(gears); ++gear) prepare(port, goal, inputs_for(&gears[gear]), into, gear);
}

std::vector<std::string> names_of(const std::vector<ValueInfo>& values, const std::vector<int>& chosen) {
  std::vector<std::string> names;
  for (const int index : chosen) names.push_back(values[index].name);
  return names;
}

}  // namespace

std::vector<Visited> run_for_trail(const PortPtr& port, Inputs inputs) {
  const RequestPtr state = RequestState::make(port);
  RunOptions options;
  if (std::optional<AdmittedRequest> request = admit_for(*state, std::move(inputs), options)) {
    request->fields.keep_trail = true;
    run_to_end(*state, *request);
  }
  return std::move(state->results().trail);
}

}  // namespace actors

const std::string& GraphHandle::id() const { return port_->id; }
Model GraphHandle::model() const { return port_->link()->definition->model(); }
GraphOptions GraphHandle::options() const { return port_->link()->definition->options(); }

std::vector<std::string> GraphHandle::inputs() const {
  const auto definition = port_->link()->definition;
  return actors::names_of(definition->model().inputs(), definition->inputs());
}

std::vector<std::string> GraphHandle::outputs() const {
  const auto definition = port_->link()->definition;
  return actors::names_of(definition->model().outputs(), definition->outputs());
}

Outputs GraphHandle::run(Inputs inputs, RunOptions options) const {
  const actors::RequestPtr state = actors::RequestState::make(port_);
  if (auto request = actors::admit_for(*state, std::move(inputs), options)) {
    actors::run_to_end(*state, *request, options.interrupted);
  }
  return std::move(state->results().outputs);
}

Request GraphHandle::submit(Inputs inputs, RunOptions options) const {
  return submit(std::move(inputs), Callback(), std::move(options));
}

Request GraphHandle::submit(Inputs inputs, Callback callback, RunOptions options) const {
  const actors::RequestPtr state = actors::RequestState::make(port_, std::move(callback));
  const actors::ActorContext::KeepOpen open(*port_->context);
  if (!state->enter_queue()) return Request(state);
  if (auto request = actors::admit_for(*state, std::move(inputs), options)) actors::start(*state, *request);
  return Request(state);
}

void GraphHandle::build(const Inputs& inputs, const std::vector<Tensor>& into) const {
  actors::prepare(port_, fb::Goal::Compile, inputs, into);
}

void GraphHandle::compile() const { actors::prepare_as_declared(port_, fb::Goal::Compile, {}); }

void GraphHandle::load(const std::optional<Inputs>& inputs, const std::vector<Tensor>& into) const {
  if (inputs) {
    actors::prepare(port_, fb::Goal::Load, *inputs, into);
  } else {
    actors::prepare_as_declared(port_, fb::Goal::Load, into);
  }
}

void Request::cancel() const { state_->stop(fb::StopReason::Cancelled); }
bool Request::refused() const { return state_->was_refused(); }
bool Request::done() const { return state_->done(); }
void Request::wait() const { state_->wait(std::nullopt); }
bool Request::wait_for(std::chrono::nanoseconds timeout) const { return state_->wait(actors::bounded(timeout)); }
bool Request::await_suspend(std::coroutine_handle<> coroutine) const { return state_->resume_when_done(coroutine); }

Outputs Request::get() const {
  wait();
  return state_->results().outputs;
}

}  // namespace jumar
