#include "actors/api/calls.hpp"
#include "actors/api/session_port.hpp"
#include "hal/device/device_tensor.hpp"
#include "hal/device/layout.hpp"
#include "messages/values/bools.hpp"

// The calls that make and copy the host's buffers and a session's variables.

namespace jumar {
namespace {

std::shared_ptr<hal::Device> device_for(const actors::SessionPort& session, int device, DType dtype) {
  const actors::DeviceTable devices = session.devices();
  if (device < 0 || device >= std::ssize(devices)) {
    fail(ErrorCode::InvalidArgument, "there is no device {}; the session has {}", device, devices.size());
  }
  if (bits_of(dtype) == 0) fail(ErrorCode::InvalidArgument, "a device holds no {} tensors", name_of(dtype));
  return devices[device]->current();
}

void expect_bytes(const Tensor& tensor) {
  if (tensor.size() > 0 && address_of(tensor) == nullptr) {
    fail(ErrorCode::InvalidArgument, "the {} has a shape but no data", tensor.describe());
  }
}

/// The device to keep a variable on. It is null, for the host's memory, where requests run on other nodes or in stages,
/// and where no device is in working order.
std::shared_ptr<hal::Device> home_of_variable(const actors::SessionPort& session, const Tensor& value) {
  if (!session.options().nodes.empty() || session.options().distribute == "pipeline") return nullptr;
  std::shared_ptr<hal::Device> home;
  for (const auto& slot : session.devices()) {
    const std::shared_ptr<hal::Device> device = slot->current();
    if (device->is_retired()) continue;
    const hal::Holding* holding = hal::holding_of(value);
    const bool comes_from_here = holding != nullptr && holding->device.lock() == device;
    if (!home || comes_from_here) home = device;
  }
  return home;
}

Value copy_to_home(const actors::SessionPort& session, const Value& value) {
  const Tensor& tensor = value.tensor;
  if (value.kind != ValueKind::Tensor || bits_of(tensor.dtype()) == 0) return actors::detach(value);
  expect_bytes(tensor);
  const std::shared_ptr<hal::Device> home = home_of_variable(session, tensor);
  if (!home) return hal::copy_to_host(tensor);
  const Tensor copy = hal::allocate_tensor(*home, tensor.dtype(), tensor.shape());
  hal::copy_tensor(tensor, copy);
  return copy;
}

Value copy_for_variable(const actors::SessionPort& session, const std::string& name, Value value) {
  try {
    clean_bools(value);
    return copy_to_home(session, value);
  } catch (const Error& error) {
    throw error.within("the variable '" + name + "'");
  }
}

}  // namespace

void Session::set_variable(const std::string& name, const Value& value, State state) {
  port_->ask<fb::SetVariable>({.name = name, .state = state.id},
                              actors::Values{copy_for_variable(*port_, name, value)});
}

Value Session::variable(const std::string& name, State state) const {
  const std::optional<Value> value = actors::peek_variable(port_->context(), port_->session(), name, state);
  if (!value) fail(ErrorCode::NotFound, "the session has no variable '{}'", name);
  try {
    return hal::is_opaque(value->tensor) ? hal::copy_to_host(value->tensor) : actors::detach(*value);
  } catch (const Error& error) {
    throw error.within("the variable '" + name + "'");
  }
}

State Session::create_state(const std::map<std::string, Value>& values) {
  fb::CreateStateFields fields{.state = port_->context().next_id()};
  actors::Values copies;
  for (const auto& [name, value] : values) {
    fields.names.push_back(name);
    copies.push_back(copy_for_variable(*port_, name, value));
  }
  port_->ask<fb::CreateState>(fields, std::move(copies));
  return {fields.state};
}

State Session::copy_state(State original) {
  const State copy{port_->context().next_id()};
  port_->ask<fb::CopyState>({.state = copy.id, .original = original.id});
  return copy;
}

void Session::reset_state(State state) { port_->ask<fb::ResetState>({.state = state.id}); }
void Session::drop_state(State state) { port_->ask<fb::DropState>({.state = state.id}); }

Tensor Session::allocate(DType dtype, Dims shape, int device) {
  hal::Buffer buffer = device_for(*port_, device, dtype)->allocate(byte_count(dtype, element_count(shape)), Side::Host);
  return {dtype, std::move(shape), std::move(buffer)};
}

Tensor Session::allocate_on_device(DType dtype, Dims shape, int device) {
  return hal::allocate_tensor(*device_for(*port_, device, dtype), dtype, std::move(shape));
}

Tensor Session::wrap_device_memory(DType dtype, Dims shape, void* address, int device) {
  const std::shared_ptr<hal::Device> owner = device_for(*port_, device, dtype);
  const Side side = hal::own_side(owner->profile());
  if (address == nullptr || (side == Side::Device && reinterpret_cast<uintptr_t>(address) % hal::kAlignment != 0)) {
    fail(ErrorCode::InvalidArgument, "device memory must have an address, aligned to {} bytes", hal::kAlignment);
  }
  const size_t bytes = byte_count(dtype, element_count(shape));
  return hal::hold(dtype, std::move(shape), {hal::Buffer(hal::Buffer(), address), bytes, side, 0, device, owner});
}

void* address_of(const Tensor& tensor) { return hal::address_of(tensor); }

void copy_tensor(const Tensor& from, const Tensor& to) {
  if (from.dtype() != to.dtype() || from.shape() != to.shape() || bits_of(from.dtype()) == 0) {
    fail(ErrorCode::InvalidArgument, "cannot copy a {} to a {}", from.describe(), to.describe());
  }
  expect_bytes(from);
  expect_bytes(to);
  hal::copy_tensor(from, to);
}

}  // namespace jumar
