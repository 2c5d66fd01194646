#pragma once

#include "hal/cpu/nested_plan.hpp"
#include "hal/device/launch.hpp"

namespace jumar::hal {

/// A kernel that the CPU runs: each of the simulator's, and those on the host's side of a real device.
class HostKernel final : public PreparedKernel {
 public:
  HostKernel(const Kernel& kernel, const Device& device);

  size_t scratch_bytes() const override { return kernel_->scratch_bytes(); }
  std::string implementation() const override { return kernel_->implementation(); }

  /// Runs `task`, whose operands are at `addresses`. Pauses as PausableKernel::resume does.
  bool run(Launch& launch, const Task& task, std::span<void* const> addresses, Workers& workers, bool first,
           Executor* pacer) const {
    const size_t inputs = task.command->inputs.size();
    const cpu::Call call{addresses.first(inputs), addresses.subspan(inputs),
                         static_cast<std::byte*>(launch.address(task.scratch)), workers, &launch.stop_flag()};
    if (pausable_ != nullptr) return pausable_->resume(call, first, pacer);
    kernel_->run(call);
    return true;
  }

 private:
  cpu::CpuKernelPtr kernel_;
  const cpu::PausableKernel* pausable_;
};

/// The addresses of a task's operands, kept in `storage`.
inline std::span<void* const> resolve_operands(const Launch& launch, const Task& task, std::vector<void*>& storage) {
  if (storage.size() < task.operands.size()) storage.resize(task.operands.size());
  for (size_t i = 0; i < task.operands.size(); ++i) storage[i] = launch.address(task.operands[i]);
  return std::span(storage).first(task.operands.size());
}

}  // namespace jumar::hal
