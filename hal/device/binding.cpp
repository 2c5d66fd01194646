#include "hal/device/binding.hpp"

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <numeric>

#include "hal/cpu/lent_workers.hpp"
#include "hal/device/describe.hpp"
#include "hal/device/kernel_cache.hpp"
#include "hal/device/memory.hpp"
#include "messages/base/pages.hpp"
#include "messages/plan/op_traits.hpp"
#include "messages/plan/tile_program.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {
namespace {

/// A plan keeps as many bindings as have kMaxBoundTasks tasks in all, within these two limits.
constexpr size_t kMinBindings = 4;
constexpr size_t kMaxBindings = 64;
constexpr size_t kMaxBoundTasks = 100'000;
/// A tiny plan on the host, such as one trip of a loop whose shapes change, keeps as many as have this many tasks.
constexpr size_t kCheapBoundTasks = 2048;
constexpr int64_t kLargeWeight = 128 << 10;  // elements

bool is_task(const Command& command) {
  return command.kind == Command::Kind::Kernel || command.kind == Command::Kind::Copy;
}

/// Tile programs and host calls are ready in microseconds. The other kernels may generate code, or ask CANN.
bool is_light(const Device& device, const Plan& plan) {
  constexpr size_t kMaxCommands = 16;
  return device.profile().is_host() && plan.commands.size() <= kMaxCommands &&
         std::ranges::all_of(plan.kernels,
                             [](const Kernel& kernel) { return has_trait(kernel.op, Trait::QuickToPrepare); });
}

int threads_per_kernel(const Device& device) { return device.profile().is_host() ? device.profile().threads : 1; }

std::vector<Value> load_constants(Device& device, const Plan& plan) {
  std::vector<const PlanBuffer*> buffers;
  for (const PlanBuffer& buffer : plan.buffers) {
    if (buffer.home == PlanBuffer::Home::Constant) buffers.push_back(&buffer);
  }
  const DeviceMemory::Upload upload = [&](void* to, const void* from, size_t bytes) {
    device.transfer(to, Side::Device, from, Side::Host, bytes);
  };
  std::vector<Value> constants(buffers.size());
  PagePool pages(cpu::LentWorkers::spread);
  const auto load = [&](size_t i) {
    const PagePool::Use use(pages);
    const Constant& constant = *plan.constants[buffers[i]->index];
    const Side side = buffers[i]->side;
    const bool apart = side == Side::Device && device.keeps_memory_apart();
    constants[i] =
        Tensor(constant.dtype(), constant.shape(), device.memory().weight(constant, side, apart ? upload : nullptr));
  };
  const auto elements = [&](size_t i) { return element_count(plan.constants[buffers[i]->index]->shape()); };
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  // Each weight is in memory twice while it is packed, so large ones go one at a time, over all threads. They stay in
  // order, since neighbours in a plan tend to be neighbours in memory, and each then takes the place of the last.
  const auto rest = std::ranges::stable_partition(order, [&](size_t i) { return elements(i) > kLargeWeight; });
  {
    const cpu::LentWorkers lent(device.executor().workers());
    std::for_each(order.begin(), rest.begin(), load);
  }
  std::atomic<size_t> taken = 0;
  device.executor().workers().parallel_for(std::ssize(rest), [&](int64_t, int) { load(rest[taken++]); });
  return constants;
}

}  // namespace

ResidentPlan::ResidentPlan(std::shared_ptr<Device> device_to_use, std::shared_ptr<const Plan> plan_to_load)
    : device(std::move(device_to_use)),
      plan(std::move(plan_to_load)),
      constants(load_constants(*device, *plan)),
      kernel_keys(plan->kernels.begin(), plan->kernels.end()),
      output_sides(plan->outputs.size()),
      steps(plan->streams),
      binds_quickly(is_light(*device, *plan)) {
  for (const PlanBuffer& buffer : plan->buffers) {
    if (buffer.home == PlanBuffer::Home::Output) output_sides[buffer.index] = buffer.side;
  }
  const std::vector<Command>& commands = plan->commands;
  std::vector<int> next_task(plan->streams + 1);
  for (const Command& command : commands) {
    JUMAR_ASSERT(command.stream >= 0 && command.stream < plan->streams);
    if (is_task(command)) ++next_task[command.stream + 1];
  }
  std::partial_sum(next_task.begin(), next_task.end(), next_task.begin());
  task_commands.resize(next_task.back());

  std::vector<std::pair<int, size_t>> latest_records(plan->events, {-1, 0});  // a stream, and a step of it
  for (int index = 0; index < std::ssize(commands); ++index) {
    const Command& command = commands[index];
    std::vector<Step>& own = steps[command.stream];
    if (is_task(command)) {
      if (own.empty() || own.back().kind != Command::Kind::Kernel) own.push_back({.first = next_task[command.stream]});
      ++own.back().count;
      task_commands[next_task[command.stream]++] = index;
      continue;
    }
    JUMAR_ASSERT(command.event >= 0 && command.event < plan->events);
    Step step{.kind = command.kind, .event = command.event};
    auto& [stream, position] = latest_records[command.event];
    if (command.kind == Command::Kind::Record) {
      step.record = records++;
      stream = command.stream;
      position = own.size();
    } else if (stream >= 0 && stream != command.stream) {
      Step& record = steps[stream][position];
      step.record = record.record;
      if (std::ranges::count(record.waiters, command.stream) == 0) record.waiters.push_back(command.stream);
    }
    own.push_back(std::move(step));
  }
}

ResidentPlan::~ResidentPlan() {
  // Cached kernels may hold a Loop's weights or a custom operator's code.
  constants.clear();
  device->trim();
}

Binding::Binding(std::shared_ptr<const ResidentPlan> resident, std::span<const int64_t> symbols)
    : resident_(std::move(resident)),
      symbols_(symbols.begin(), symbols.end()),
      layout_(plan(), symbols, resident_->constants, threads_per_kernel(*resident_->device)) {
  const Plan& plan = this->plan();
  Device& device = *resident_->device;
  auto slot_of = [](const Command& command) { return 2 * command.kernel + static_cast<int>(command.side); };

  std::vector<KernelCache::Entry> prepared(2 * plan.kernels.size());
  std::vector<std::array<size_t, 2>> scratch_bytes(plan.streams);
  for (const int index : resident_->task_commands) {
    const Command& command = plan.commands[index];
    Task& task = tasks_.emplace_back(Task{.command = &command, .operands = layout_.operands(index)});
    if (command.kind == Command::Kind::Copy) {
      task.bytes = command.bytes.evaluate(symbols);
      const Side from = plan.buffers[command.inputs[0].buffer].side;
      const Side to = plan.buffers[command.outputs[0].buffer].side;
      traffic_.add(from, to, task.bytes);
      const Cost cost = copy_cost(device.profile(), from, to, static_cast<int64_t>(task.bytes));
      task.modelled = std::chrono::ceil<Duration>(std::chrono::duration<double, std::micro>(cost.us));
      continue;
    }
    KernelCache::Entry& entry = prepared[slot_of(command)];
    if (!entry.kernel) {
      try {
        entry = device.kernels().get(device, plan.kernels[command.kernel], resident_->kernel_keys[command.kernel],
                                     symbols, command.side);
      } catch (...) {
        throw current_error().within(describe(task));
      }
      kernels_.push_back(entry.kernel);
    }
    task.kernel = entry.kernel.get();
    task.modelled = entry.modelled;
    size_t& most = scratch_bytes[command.stream][static_cast<int>(command.side)];
    most = std::max(most, task.kernel->scratch_bytes());
  }

  std::vector<std::array<Location, 2>> scratch;
  for (const auto& [host, on_device] : scratch_bytes) {
    scratch.push_back({layout_.reserve(host, Side::Host), layout_.reserve(on_device, Side::Device)});
  }
  for (Task& task : tasks_) task.scratch = scratch[task.command->stream][static_cast<int>(task.command->side)];
  for (const Type& type : plan.outputs) output_shapes_.push_back(type.boxed() ? Dims() : evaluate(type.shape, symbols));
}

std::string Binding::describe(const Task& task) const { return hal::describe(plan(), *task.command, symbols_); }

LoadedPlan::LoadedPlan(std::shared_ptr<Device> device, std::shared_ptr<const Plan> plan)
    : resident_(std::make_shared<ResidentPlan>(std::move(device), std::move(plan))) {}

size_t LoadedPlan::SymbolsHash::operator()(SymbolValues sizes) const noexcept {
  return boost::hash_range(sizes.begin(), sizes.end());
}

std::shared_ptr<const Binding> LoadedPlan::find(std::span<const int64_t> symbols) {
  const std::lock_guard lock(mutex_);
  const auto* found = bindings_.find(symbols);
  return found != nullptr ? *found : nullptr;
}

std::shared_ptr<const Binding> LoadedPlan::bind(std::span<const int64_t> symbols) {
  if (auto known = find(symbols)) return known;
  auto binding = std::make_shared<const Binding>(resident_, symbols);
  const size_t tasks = binding->tasks().size() + 1;
  size_t capacity = std::clamp(kMaxBoundTasks / tasks, kMinBindings, kMaxBindings);
  if (binds_quickly()) capacity = std::max(capacity, kCheapBoundTasks / tasks);
  // It is declared first, so that it is destroyed after the lock is released.
  std::optional<std::shared_ptr<const Binding>> evicted;
  const std::lock_guard lock(mutex_);
  bindings_.insert(binding->symbols(), binding);
  if (bindings_.size() > capacity) evicted = bindings_.evict();
  return binding;
}

void LoadedPlan::trim() {
  const std::lock_guard lock(mutex_);
  bindings_.shrink_to(1);
}

}  // namespace jumar::hal
