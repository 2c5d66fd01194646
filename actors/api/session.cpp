#include "actors/api/calls.hpp"
#include "actors/api/session_port.hpp"
#include "actors/api/wrapped_streams.hpp"
#include "hal/cpu/lent_workers.hpp"
#include "hal/device/device_tensor.hpp"
#include "runtime/onnx/load/model_state.hpp"

namespace jumar {
namespace {

struct AddedGraph {
  actors::PortPtr port;
  uint64_t number = 0;
  bool is_new = true;
};

AddedGraph add_graph(actors::SessionPort& session, const std::string& id, const Model& model, GraphOptions options,
                     bool staged) {
  std::shared_ptr<const actors::GraphDefinition> definition;
  try {
    for (const auto& device : session.devices()) check_options(options.compile, *model.state().graph, device->target());
    definition = std::make_shared<const actors::GraphDefinition>(id, model, std::move(options));
  } catch (const Error& error) {
    throw error.within("graph '" + id + "'");
  }
  auto added = session.ask<fb::AddGraph>({.id = id, .staged = staged}, definition);
  return {added.take_payload(), added.body().graph(), added.body().is_new()};
}

/// Removes the new graph again if `prepare` throws.
void prepare_or_remove(actors::SessionPort& session, const AddedGraph& added, const std::function<void()>& prepare) {
  try {
    prepare();
  } catch (...) {
    session.ask<fb::RemoveGraph>({.graph = added.number});
    throw;
  }
}

bool compiles_ahead(const GraphHandle& graph) { return graph.port()->link()->definition->compiles_ahead(); }

/// What a plan of a graph's first slice was compiled for.
struct Served {
  Inputs inputs;
  std::vector<Tensor> into;
};

/// The requests that `graph` has compiled plans for, leaving out gears. Their buffers are for the outputs of
/// `successor` that have the same names.
std::vector<Served> served_requests(const GraphHandle& graph, const GraphHandle& successor) {
  const std::vector<std::string> names = graph.inputs();
  const actors::GraphSnapshot snapshot = actors::inspect(*graph.port());
  const std::vector<ValueInfo>& outputs = snapshot.definition->model().outputs();
  std::vector<Served> served;
  for (const actors::GraphSnapshot::Plan& plan : snapshot.plans) {
    if (!plan.is_root || !plan.visited.gear.empty()) continue;
    auto& [inputs, into] = served.emplace_back();
    for (size_t i = 0; i < plan.example.size(); ++i) {
      const std::string& name = plan.visited.slice->signature.inputs[i].name;
      if (std::ranges::count(names, name) > 0) inputs.add(name, plan.example[i]);
    }
    for (const std::string& name : successor.outputs()) {
      const Side side = plan.asked.output(std::ranges::find(outputs, name, &ValueInfo::name) - outputs.begin()).side;
      into.push_back(side == Side::Device ? hal::hold(DType::U8, {}, {.side = side}) : Tensor());
    }
  }
  return served;
}

bool has_fixed_inputs(const Model& model) {
  return std::ranges::all_of(model.inputs(), [](const ValueInfo& input) {
    return input.shape && std::ranges::all_of(*input.shape, [](const Dimension& dim) { return dim.size >= 0; });
  });
}

}  // namespace

Session::Session(SessionOptions options) : Session(std::make_shared<actors::SessionPort>(std::move(options))) {
  port_->require_devices();
}

Session& Session::operator=(Session&& other) noexcept {
  const Session old(std::exchange(port_, std::move(other.port_)));
  return *this;
}

Session::~Session() {
  if (port_) port_->finalize();
}

void Session::finalize() { port_->finalize(); }

GraphHandle Session::add(const std::string& id, const Model& model, std::optional<GraphOptions> options) {
  if (!options) options = port_->options().graph;
  const AddedGraph added = add_graph(*port_, id, model, *options, false);
  GraphHandle graph(added.port);
  if (added.is_new && compiles_ahead(graph)) prepare_or_remove(*port_, added, [&] { graph.compile(); });
  return graph;
}

Model Session::load(const std::string& path, LoadOptions options) const {
  options.defer_weights |= !port_->options().cache_dir.empty();
  const actors::ActorContext::KeepOpen open(port_->context());
  std::optional<hal::cpu::LentWorkers> lent;
  if (open) lent.emplace(port_->context().executor().workers());
  return Model::from_file(path, options);
}

GraphHandle Session::add(const std::string& path) { return add(path, load(path)); }

GraphHandle Session::graph(const std::string& id) const {
  return GraphHandle(port_->ask<fb::FindGraph>({.id = id}).take_payload());
}

std::vector<std::string> Session::graphs() const {
  std::vector<std::string> ids;
  for (const auto& port : port_->ask<fb::ListGraphs>().take_payload()) {
    ids.push_back(port->id);
  }
  return ids;
}

void Session::replace(const std::string& id, const Model& model, std::optional<GraphOptions> options) {
  const GraphHandle old = graph(id);
  if (!options) options = old.options();
  const AddedGraph added = add_graph(*port_, id, model, *options, true);
  prepare_or_remove(*port_, added, [&] {
    const GraphHandle next(added.port);
    const std::vector<Served> served = served_requests(old, next);
    if (compiles_ahead(next) || (served.empty() && has_fixed_inputs(model))) next.load();
    for (const auto& [inputs, into] : served) next.load(inputs, into);
    port_->ask<fb::ReplaceGraph>({.id = id, .staged = added.number});
  });
}

void Session::remove(const std::string& id) {
  port_->ask<fb::RemoveGraph>({.graph = graph(id).port()->link()->number});
}

HostStream Session::create_stream() { return {port_->context().next_id()}; }
HostEvent Session::create_event() { return {port_->context().next_id()}; }

HostStream Session::wrap_stream(void* stream) { return {port_->context().wrapped_streams()->wrap_stream(stream)}; }
HostEvent Session::wrap_event(void* event) { return {port_->context().wrapped_streams()->wrap_event(event)}; }
void Session::record(HostStream stream, HostEvent event) {
  port_->context().wrapped_streams()->record(stream.id, event.id);
}
void Session::wait(HostStream stream, HostEvent event) {
  port_->context().wrapped_streams()->wait(stream.id, event.id);
}
void Session::synchronize(HostStream stream) { port_->context().wrapped_streams()->synchronize(stream.id, 0); }
void Session::synchronize(HostEvent event) { port_->context().wrapped_streams()->synchronize(0, event.id); }

void Session::trim() {
  const auto trim_actor = [&](const actors::Address& actor) {
    const auto trimmed = port_->context().ask<fb::Trim>(actor);
    if (const std::optional<Error> error = actors::error_in(trimmed.body())) throw Error(*error);
  };
  for (const auto& port : port_->ask<fb::ListGraphs>().take_payload()) {
    try {
      trim_actor(port->link()->graph);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::NotFound) throw;  // another thread may remove it
    }
  }
  for (const auto& device : port_->devices()) trim_actor(device->actor);
}

std::vector<DeviceStatus> Session::devices() const {
  std::vector<DeviceStatus> statuses;
  for (const auto& device : port_->devices()) {
    statuses.push_back(port_->context().ask<fb::InspectDevices>(device->actor).take_payload().at(0));
  }
  if (port_->options().devices.empty() && !port_->options().nodes.empty()) statuses.clear();
  for (DeviceStatus& remote : port_->remote_devices()) statuses.push_back(std::move(remote));
  return statuses;
}

std::vector<DeviceStatus> list_devices() {
  std::vector<DeviceStatus> statuses;
  for (const hal::DeviceListing& device : hal::list_devices()) {
    statuses.push_back({device.name, device.description, device.unavailable.empty(), device.unavailable});
  }
  return statuses;
}

}  // namespace jumar
