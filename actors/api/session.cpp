#include "actors/api/calls.hpp"
#include "actors/api/session_port.hpp"
#include "actors/api/wrapped_streams.hpp"
#include "actors/session/session_actor.hpp"
#include "hal/cpu/lent_workers.hpp"
#include "hal/device/device_tensor.hpp"
#include "runtime/onnx/load/model_state.hpp"

namespace jumar {
namespace {

using actors::Message;

actors::Added add_graph(actors::SessionPort& session, const std::string& id, const Model& model, GraphOptions options,
                        bool staged) {
  std::shared_ptr<const actors::GraphDefinition> definition;
  try {
    for (const auto& device : session.devices()) check_options(options.compile, *model.state().graph, device->target());
    definition = std::make_shared<const actors::GraphDefinition>(id, model, std::move(options));
  } catch (const Error& error) {
    throw error.within("graph '" + id + "'");
  }
  return std::any_cast<actors::Added>(session.ask(Message::of<fb::AddGraph>(id, staged).with(definition)));
}

/// Removes the new graph again if `prepare` throws.
void prepare_or_remove(actors::SessionPort& session, const actors::Added& added, const std::function<void()>& prepare) {
  try {
    prepare();
  } catch (...) {
    session.ask(Message::of<fb::RemoveGraph>(added.number));
    throw;
  }
}

bool compiles_ahead(const GraphHandle& graph) { return graph.port()->link()->definition->compiles_ahead(); }

/// What a plan of a graph's first slice was compiled for.
struct Served {
  Inputs inputs;
  std::vector<Tensor> into;
};

/// Gears apart. Buffers are for the outputs of `successor` that have the same names.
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
  const actors::Added added = add_graph(*port_, id, model, *options, false);
  GraphHandle graph(added.port);
  if (added.is_new && compiles_ahead(graph)) prepare_or_remove(*port_, added, [&] { graph.compile(); });
  return graph;
}

Model Session::load(const std::string& path, LoadOptions options) const {
  options.defer_weights |= !port_->options().cache_dir.empty();
  const actors::Stage::Visit visit(port_->stage());
  std::optional<hal::cpu::LentWorkers> lent;
  if (visit) lent.emplace(port_->stage().executor().workers());
  return Model::from_file(path, options);
}

GraphHandle Session::add(const std::string& path) { return add(path, load(path)); }

GraphHandle Session::graph(const std::string& id) const {
  return GraphHandle(std::any_cast<actors::PortPtr>(port_->ask(Message::of<fb::FindGraph>(id))));
}

std::vector<std::string> Session::graphs() const {
  std::vector<std::string> ids;
  for (const auto& port : std::any_cast<std::vector<actors::PortPtr>>(port_->ask(Message::of<fb::ListGraphs>()))) {
    ids.push_back(port->id);
  }
  return ids;
}

void Session::replace(const std::string& id, const Model& model, std::optional<GraphOptions> options) {
  const GraphHandle old = graph(id);
  if (!options) options = old.options();
  const actors::Added added = add_graph(*port_, id, model, *options, true);
  prepare_or_remove(*port_, added, [&] {
    const GraphHandle next(added.port);
    const std::vector<Served> served = served_requests(old, next);
    if (compiles_ahead(next) || (served.empty() && has_fixed_inputs(model))) next.load();
    for (const auto& [inputs, into] : served) next.load(inputs, into);
    port_->ask(Message::of<fb::ReplaceGraph>(id, added.number));
  });
}

void Session::remove(const std::string& id) {
  port_->ask(Message::of<fb::RemoveGraph>(graph(id).port()->link()->number));
}

HostStream Session::create_stream() { return {port_->stage().next_id()}; }
HostEvent Session::create_event() { return {port_->stage().next_id()}; }

HostStream Session::wrap_stream(void* stream) { return {port_->stage().wrapped_streams()->wrap_stream(stream)}; }
HostEvent Session::wrap_event(void* event) { return {port_->stage().wrapped_streams()->wrap_event(event)}; }
void Session::record(HostStream stream, HostEvent event) {
  port_->stage().wrapped_streams()->record(stream.id, event.id);
}
void Session::wait(HostStream stream, HostEvent event) { port_->stage().wrapped_streams()->wait(stream.id, event.id); }
void Session::synchronize(HostStream stream) { port_->stage().wrapped_streams()->synchronize(stream.id, 0); }
void Session::synchronize(HostEvent event) { port_->stage().wrapped_streams()->synchronize(0, event.id); }

void Session::trim() {
  for (const auto& port : std::any_cast<std::vector<actors::PortPtr>>(port_->ask(Message::of<fb::ListGraphs>()))) {
    try {
      port_->stage().ask(port->link()->graph, Message::of<fb::Trim>());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::NotFound) throw;  // another thread may remove it
    }
  }
  for (const auto& device : port_->devices()) port_->stage().ask(device->actor, Message::of<fb::Trim>());
}

std::vector<DeviceStatus> Session::devices() const {
  std::vector<DeviceStatus> statuses;
  for (const auto& device : port_->devices()) {
    statuses.push_back(std::any_cast<DeviceStatus>(port_->stage().ask(device->actor, Message::of<fb::Inspect>())));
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
