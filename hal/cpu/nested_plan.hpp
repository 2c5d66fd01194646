#pragma once

#include "hal/cpu/kernel.hpp"
#include "hal/device/layout.hpp"
#include "hal/executor/executor.hpp"

namespace jumar::hal::cpu {

/// A kernel that may run without end, and so must let other jobs have its thread.
class PausableKernel : public CpuKernel {
 public:
  /// Starts if `first`, else goes on from the state in the call's scratch. Returns false where `pacer` asked for a
  /// pause. Once started, it must be resumed until it returns true or throws.
  virtual bool resume(const Call& call, bool first, Executor* pacer) const = 0;
  void run(const Call& call) const final { resume(call, true, nullptr); }
};

/// A bound host plan that runs inside one kernel, command after command, with all its state in that kernel's scratch.
class NestedPlan {
 public:
  NestedPlan(std::shared_ptr<const Plan> plan, int threads);

  const Plan& plan() const { return *plan_; }
  size_t frame_bytes() const { return layout_.arena_bytes(Side::Host); }

  /// Each open() of a frame needs one close().
  void open(std::byte* frame) const;
  void close(std::byte* frame) const;
  /// Where the caller puts the addresses of the plan's inputs and outputs.
  void** inputs(std::byte* frame) const { return bases(frame) + Layout::input_base(0); }
  void** outputs(std::byte* frame) const { return bases(frame) + layout_.output_base(0); }
  /// Runs the commands once. Returns false where one of them paused; the next call goes on there.
  bool run(std::byte* frame, const Call& outer, Executor* pacer) const;

 private:
  struct Entry {
    const Command* command = nullptr;
    const CpuKernel* kernel = nullptr;
    const PausableKernel* pausable = nullptr;
    std::span<const Location> operands;
    size_t inputs = 0;
    size_t bytes = 0;
  };
  struct Position {
    size_t entry = 0;
    bool paused = false;
  };

  void** bases(std::byte* frame) const { return reinterpret_cast<void**>(frame + bases_at_); }

  std::shared_ptr<const Plan> plan_;
  std::vector<Value> constants_;
  Layout layout_;
  std::vector<CpuKernelPtr> kernels_;
  std::vector<Entry> entries_;
  size_t bases_at_ = 0;
  size_t addresses_at_ = 0;
  size_t boxes_at_ = 0;
  size_t position_at_ = 0;
  size_t scratch_at_ = 0;
};

/// Runs a plan as one kernel, with the same inputs and outputs.
CpuKernelPtr prepare_plan(Plan plan, int threads);

/// Carries out a Copy command between addresses that the CPU can reach.
void copy_operand(const Plan& plan, const Command& command, void* to, const void* from, size_t bytes);

}  // namespace jumar::hal::cpu
