#pragma once

#include <memory>
#include <span>

#include "hal/cpu/stop.hpp"
#include "hal/executor/workers.hpp"
#include "messages/plan/op.hpp"

namespace jumar::hal::cpu {

/// One run's operands, in the descriptor's order. Each points at bytes, aligned only to the element and with no slack
/// after them, or at a jumar::Value where its Type is boxed.
struct Call {
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  std::byte* scratch;  // scratch_bytes(), aligned to 64, and this run's alone
  Workers& workers;
  const StopFlag* stop = nullptr;

  /// Throws Cancelled if the request has been stopped. Every kernel calls it at least once in about 10 ms of work.
  void poll() const { throw_if_raised(stop); }
};

/// A kernel prepared for fixed sizes. It holds no operand and no state, so runs may share it at once.
class CpuKernel {
 public:
  virtual ~CpuKernel() = default;
  /// Throws jumar::Error for bad data, such as an index out of range.
  virtual void run(const Call& call) const = 0;
  virtual size_t scratch_bytes() const { return 0; }
  /// The implementation chosen, for profiles.
  virtual std::string implementation() const { return {}; }
};

using CpuKernelPtr = std::shared_ptr<const CpuKernel>;

/// Prepares a bound descriptor of any primitive but a composite, in any type, for Workers of size `threads` or less.
/// The families below never see a descriptor whose outputs are all empty, but may see empty inputs.
CpuKernelPtr prepare(const Kernel& kernel, int threads);

/// Fused, Iota, Unary, Binary, Select, Cast, Reduce, View, Pad, Concat and Gather.
CpuKernelPtr prepare_tile(const Kernel& kernel, int threads);
/// Tuned; and a bare MatMul, Conv or Pool where there is a fast kernel for it, else null.
CpuKernelPtr prepare_tuned(const Kernel& kernel, int threads);
/// Scatter, Cumulative and TopK; and MatMul, Conv and Pool in every type and rank.
CpuKernelPtr prepare_plain(const Kernel& kernel, int threads);
CpuKernelPtr prepare_cached_attention(const Kernel& kernel, int threads);
CpuKernelPtr prepare_host_call(const Kernel& kernel, int threads);
CpuKernelPtr prepare_loop(const Kernel& kernel, int threads);

/// Prepares and runs a bound descriptor once, on the caller's thread and its LentWorkers.
std::vector<Value> run_once(const Kernel& kernel, std::span<const Value> inputs);

}  // namespace jumar::hal::cpu
