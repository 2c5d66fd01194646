#include "hal/device/launch.hpp"

#include "hal/device/describe.hpp"
#include "hal/device/memory.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {
namespace {

/// Smaller outputs come from malloc, which is as quick as a pool. Larger ones would be paged in anew each time.
constexpr size_t kPooledOutputBytes = size_t{64} << 10;

Tensor make_output(Device& device, Side side, DType dtype, const Dims& shape) {
  if (side == Side::Device) return allocate_tensor(device, dtype, shape);
  const size_t bytes = byte_count(dtype, element_count(shape));
  return bytes < kPooledOutputBytes ? Tensor(dtype, shape) : Tensor(dtype, shape, device.memory().result(bytes));
}

}  // namespace

void Launch::begin(std::shared_ptr<const Binding> binding, std::span<const Value> inputs, std::span<const Value> into) {
  JUMAR_ASSERT(!binding_ && inputs.size() == binding->plan().inputs.size());
  binding_ = std::move(binding);
  inputs_ = inputs;
  stop_.store(false, std::memory_order_relaxed);
  error_.reset();
  try {
    acquire(inputs, into);
  } catch (...) {
    end();
    throw;
  }
}

void Launch::acquire(std::span<const Value> inputs, std::span<const Value> into) {
  const Plan& plan = binding_->plan();
  const Layout& layout = binding_->layout();
  Device& device = *binding_->resident().device;
  bases_.resize(layout.bases());
  takeover_ = device.take_over(*this, binding_);
  for (const Side side : {Side::Host, Side::Device}) {
    if (side == Side::Device && takeover_ != Device::Takeover::None) continue;
    Block& arena = arenas_[static_cast<int>(side)];
    arena = device.memory().arena(layout.arena_bytes(side), side);
    bases_[Layout::arena_base(side)] = arena.data();
  }
  boxes_.resize(layout.boxes());
  bases_[Layout::kBoxes] = boxes_.data();
  for (int i = 0; i < std::ssize(inputs); ++i) {
    bases_[Layout::input_base(i)] =
        plan.inputs[i].boxed() ? const_cast<Value*>(&inputs[i]) : address_of(inputs[i].tensor);
  }

  outputs_.resize(plan.outputs.size());
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    const Type& type = plan.outputs[i];
    void*& base = bases_[layout.output_base(i)];
    base = type.boxed() ? &outputs_[i] : nullptr;
    if (type.boxed() || i >= std::ssize(into) || into[i].tensor.dtype() == DType::Undefined) continue;
    const Tensor& given = into[i].tensor;
    const Dims& shape = binding_->output_shape(i);
    base = address_of(given);
    if (given.dtype() != type.dtype || given.shape() != shape || (base == nullptr && given.size() > 0) ||
        side_of(given) != binding_->resident().output_sides[i]) {
      jumar::fail(ErrorCode::InvalidArgument, "an output is {}, but the buffer given for it is {}",
                  Tensor(type.dtype, shape, nullptr).describe(), given.describe());
    }
  }
  allocate_outputs(Side::Host);
  if (takeover_ == Device::Takeover::None) allocate_outputs(Side::Device);
  while (!replayed() && std::ssize(events_) < plan.events) events_.push_back(device.borrow_event());
}

void Launch::allocate_outputs(Side side) {
  Device& device = *binding_->resident().device;
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    void*& base = bases_[binding_->layout().output_base(i)];
    if (base != nullptr || binding_->resident().output_sides[i] != side) continue;
    outputs_[i].tensor = make_output(device, side, binding_->plan().outputs[i].dtype, binding_->output_shape(i));
    base = address_of(outputs_[i].tensor);
  }
}

void Launch::end() {
  if (!binding_) return;
  if (queued_.load(std::memory_order_acquire) != 0) {
    const Task* last = last_submitted_;
    jumar::fail(ErrorCode::Internal, "use after free: a request's memory was released while a stream held its work{}",
                last ? ", up to " + describe_with_source(binding_->plan(), *last->command, binding_->symbols()) : "");
  }
  last_submitted_.store(nullptr, std::memory_order_relaxed);
  for (std::shared_ptr<Event>& event : events_) binding_->resident().device->give_back(std::move(event));
  events_.clear();
  for (Block& arena : arenas_) arena.reset();
  attachment_.reset();
  boxes_.clear();
  outputs_.clear();
  {
    const std::lock_guard lock(mutex_);
    on_stop_.clear();
  }
  binding_.reset();
}

int Launch::streams() const { return replayed() ? 1 : binding_->plan().streams; }

void Launch::fail(const Error& error) {
  std::vector<Job> sleepers;
  {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = error;
    stop_ = true;
    sleepers.swap(on_stop_);
  }
  for (const Job& wake : sleepers) wake();
}

void Launch::on_stop(Job wake) {
  {
    const std::lock_guard lock(mutex_);
    if (!stop_) return on_stop_.push_back(std::move(wake));
  }
  wake();
}

std::optional<Error> Launch::error() const {
  if (!stop_) return std::nullopt;
  const std::lock_guard lock(mutex_);
  return error_;
}

bool issue(Launch& launch, int index, Stream& stream, size_t& position, Handshake& handshake) {
  const Binding& binding = launch.binding();
  if (launch.replayed()) {
    if (position == 0) stream.submit(launch, binding.tasks());
    position = 1;
    return true;
  }
  for (const std::vector<Step>& steps = binding.resident().steps[index]; position < steps.size(); ++position) {
    const Step& step = steps[position];
    if (step.kind == Command::Kind::Record) {
      stream.record(launch.event(step.event));
      for (const int waiter : step.waiters) handshake.announce(step.record, waiter);
    } else if (step.kind == Command::Kind::Wait) {
      if (step.record >= 0 && !handshake.heard(step.record)) return false;
      stream.wait(launch.event(step.event));
    } else {
      launch.note_submitted(binding.tasks()[step.first + step.count - 1]);
      stream.submit(launch, binding.tasks().subspan(step.first, step.count));
    }
  }
  return true;
}

void issue_all(Launch& launch, std::span<const std::shared_ptr<Stream>> streams) {
  struct Local final : Handshake {
    void announce(int record, int waiter) override {
      submitted[record] = true;
      ready.push_back(waiter);
    }
    bool heard(int record) override { return submitted[record]; }

    std::vector<bool> submitted;
    std::vector<int> ready;
  } local;
  local.submitted.resize(launch.binding().resident().records);
  for (int index = 0; index < launch.streams(); ++index) local.ready.push_back(index);
  std::vector<size_t> positions(launch.streams());
  for (size_t turn = 0; turn < local.ready.size(); ++turn) {
    const int index = local.ready[turn];
    issue(launch, index, *streams[index], positions[index], local);
  }
}

}  // namespace jumar::hal
