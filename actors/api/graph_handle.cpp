#include "actors/api/calls.hpp"
#include "actors/api/wrapped_streams.hpp"
#include "hal/device/device_tensor.hpp"

namespace jumar {
namespace actors {
namespace {

constexpr std::chrono::milliseconds kInterruptPeriod{50};
/// Longer ones could overflow the clock.
constexpr std::chrono::hours kMaxTimeout{24 * 365 * 100};

hal::Duration bounded(hal::Duration timeout) { return std::clamp<hal::Duration>(timeout, {}, kMaxTimeout); }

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

/// A kernel may write an output while others still read the inputs, so none may overlap.
void check_buffers(const RequestState& request, const Model& model) {
  const auto overlap = [](const Tensor& a, const Tensor& b) {
    const auto* first = static_cast<const std::byte*>(hal::address_of(a));
    const auto* second = static_cast<const std::byte*>(hal::address_of(b));
    return first && second && first < second + b.byte_size() && second < first + a.byte_size() &&
           hal::side_of(a) == hal::side_of(b);
  };
  for (const Tensor& buffer : request.into) {
    if (buffer.dtype() == DType::String || (buffer.size() > 0 && hal::address_of(buffer) == nullptr)) {
      fail(ErrorCode::InvalidArgument, "the buffer for the output '{}' must have memory, and hold no strings",
           model.outputs()[&buffer - request.into.data()].name);
    }
    const auto as_input = [&](const Value& input) { return overlap(buffer, input.tensor); };
    const auto as_buffer = [&](const Tensor& other) { return &other != &buffer && overlap(buffer, other); };
    if (std::ranges::any_of(request.inputs, as_input) || std::ranges::any_of(request.into, as_buffer)) {
      fail(ErrorCode::InvalidArgument, "an output's buffer overlaps an input or another buffer");
    }
  }
}

/// A request that only compiles takes no turn, so it brings the variables' shapes along.
void add_variable_shapes(RequestState& request, const GraphLink& link) {
  for (const GraphDefinition::Variable& variable : link.definition->variables()) {
    if (variable.input < 0) continue;
    std::optional<Value> value;
    if (!request.gear) value = peek_variable(*request.port->stage, link.session, variable.name);
    if (!value && !request.gear) value = link.definition->default_of(variable.input);
    if (!value) value = link.definition->placeholder(variable.input, request.gear ? &*request.gear : nullptr);
    link.definition->check(variable.input, *value, false);
    request.inputs[request.root->position_of(variable.input)] = std::move(*value);
  }
}

/// Returns the link to start the request on. One that is wrong goes there too, with its error, so that it is counted.
/// Without a link, it has ended.
std::shared_ptr<const GraphLink> admit(const RequestPtr& request, Inputs inputs, RunOptions& options) {
  std::shared_ptr<const GraphLink> link;
  Stage& stage = *request->port->stage;
  try {
    link = request->port->admit();
    request->id = stage.next_id();
    request->started = stage.executor().now();
    request->device = options.device;
    request->stream = options.stream.id;
    const GraphDefinition& definition = *link->definition;
    request->root = definition.arrange(std::move(inputs), request->goal == fb::Goal::Run, request->inputs);
    if (request->goal != fb::Goal::Run) add_variable_shapes(*request, *link);
    if (!options.into.empty()) request->into = in_model_order(std::move(options.into), definition);
    if (request->goal == fb::Goal::Run) check_buffers(*request, definition.model());
    if (options.timeout && options.timeout->count() <= 0) {
      request->stop(ErrorCode::DeadlineExceeded);
    } else if (options.timeout) {
      request->deadline =
          stage.executor().after(bounded(*options.timeout), [request] { request->stop(ErrorCode::DeadlineExceeded); });
    }
  } catch (...) {
    request->error = current_error();
    if (!link) request->end();
  }
  return link;
}

void start(const RequestPtr& request, std::shared_ptr<const GraphLink> link) {
  if (request->stream == 0) return request->start(std::move(link));
  try {
    const std::weak_ptr<RequestState> weak = request;
    request->port->stage->wrapped_streams()->put(
        request->stream, [&] { request->start(link); },
        [weak] {
          if (const RequestPtr waiting = weak.lock()) waiting->stop(ErrorCode::DeviceFault);
        });
  } catch (...) {
    request->error = current_error();
    request->start(std::move(link));
  }
}

void reach_goal(const std::shared_ptr<GraphPort>& port, fb::Goal goal, const Inputs& inputs,
                const std::vector<Tensor>& into, const Gear* gear) {
  const int devices = static_cast<int>(inspect(*port).devices.size());
  for (int device = 0; device < devices; ++device) {
    const RequestPtr request = make_request(port, goal);
    if (gear) request->gear = *gear;
    run_request(request, inputs, {.into = into, .device = device});
  }
}

void reach_goal_as_declared(const std::shared_ptr<GraphPort>& port, fb::Goal goal, const std::vector<Tensor>& into) {
  const auto definition = port->link()->definition;
  const auto reach = [&](const Gear* gear) {
    Inputs inputs;
    for (const int input : definition->inputs()) {
      const ValueInfo& info = definition->model().inputs()[input];
      if (!info.has_default) inputs.add(info.name, definition->placeholder(input, gear));
    }
    reach_goal(port, goal, inputs, into, gear);
  };
  if (definition->options().gears.empty()) reach(nullptr);
  for (const Gear& gear : definition->options().gears) reach(&gear);
}

std::vector<std::string> names_of(const std::vector<ValueInfo>& values, const std::vector<int>& chosen) {
  std::vector<std::string> names;
  for (const int index : chosen) names.push_back(values[index].name);
  return names;
}

}  // namespace

RequestPtr make_request(const std::shared_ptr<GraphPort>& port, fb::Goal goal) {
  auto request = std::allocate_shared<RequestState>(RecyclingAllocator<RequestState>(port->requests));
  request->port = port;
  request->goal = goal;
  return request;
}

void run_request(const RequestPtr& request, Inputs inputs, RunOptions options) {
  if (auto link = admit(request, std::move(inputs), options)) {
    const auto period = options.interrupted ? std::optional<hal::Duration>(kInterruptPeriod) : std::nullopt;
    bool done = request->wait(period, [&] { start(request, std::move(link)); });
    try {
      while (!done && !options.interrupted()) done = request->wait(period);
    } catch (...) {
      request->stop(ErrorCode::Cancelled);
      request->wait(std::nullopt);
      throw;
    }
    if (!done) {
      request->stop(ErrorCode::Cancelled);
      request->wait(std::nullopt);
    }
  }
  if (request->error) throw Error(*request->error);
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
  const actors::RequestPtr request = actors::make_request(port_);
  actors::run_request(request, std::move(inputs), std::move(options));
  return std::move(request->outputs);
}

Request GraphHandle::submit(Inputs inputs, RunOptions options) const {
  return submit(std::move(inputs), Callback(), std::move(options));
}

Request GraphHandle::submit(Inputs inputs, Callback callback, RunOptions options) const {
  const actors::RequestPtr request = actors::make_request(port_);
  request->callback = std::move(callback);
  const actors::Stage::Visit visit(*port_->stage);
  if (const int limit = port_->max_queued; port_->unfinished.fetch_add(1) >= limit) {
    --port_->unfinished;
    ++port_->refused;
    request->refused = true;
    request->error.emplace(ErrorCode::ResourceExhausted,
                           "its queue holds " + std::to_string(limit) + " requests; wait for one, or raise max_queued");
    request->end();
    return Request(request);
  }
  request->counted = true;
  if (auto link = actors::admit(request, std::move(inputs), options)) actors::start(request, std::move(link));
  return Request(request);
}

void GraphHandle::build(const Inputs& inputs, const std::vector<Tensor>& into) const {
  actors::reach_goal(port_, fb::Goal::Compile, inputs, into, nullptr);
}

void GraphHandle::compile() const { actors::reach_goal_as_declared(port_, fb::Goal::Compile, {}); }

void GraphHandle::load(const std::optional<Inputs>& inputs, const std::vector<Tensor>& into) const {
  inputs ? actors::reach_goal(port_, fb::Goal::Load, *inputs, into, nullptr)
         : actors::reach_goal_as_declared(port_, fb::Goal::Load, into);
}

void Request::cancel() const { state_->stop(ErrorCode::Cancelled); }
bool Request::refused() const { return state_->refused; }
bool Request::done() const { return state_->done(); }
void Request::wait() const { state_->wait(std::nullopt); }
bool Request::wait_for(std::chrono::nanoseconds timeout) const { return state_->wait(actors::bounded(timeout)); }
bool Request::await_suspend(std::coroutine_handle<> coroutine) const { return state_->resume_when_done(coroutine); }

Outputs Request::get() const {
  wait();
  if (state_->error) throw Error(*state_->error);
  return state_->outputs;
}

}  // namespace jumar
