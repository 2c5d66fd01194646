#pragma once

#include "hal/cpu/host/results.hpp"
#include "hal/cpu/reference/elements.hpp"

// The kernels that a HostCall names. Its lowering has checked ranks, types and attributes; a kernel checks what depends
// on data.

namespace jumar::hal::cpu {

struct HostKernel {
  std::string_view name;
  /// One of these is set: `prepare` where work can be done once for all runs.
  void (*run)(const Operands&) = nullptr;
  KernelBody (*prepare)(const Kernel&) = nullptr;
};

using HostKernels = std::vector<HostKernel>;

HostKernels sequence_kernels();
HostKernels string_kernels();
HostKernels token_kernels();
HostKernels lookup_kernels();
HostKernels selection_kernels();
HostKernels suppression_kernels();
HostKernels sampling_kernels();
HostKernels region_kernels();
HostKernels image_kernels();
HostKernels signal_kernels();
HostKernels random_kernels();
HostKernels forest_kernels();
HostKernels learning_kernels();

/// The HostCall "ExpertMatMul", which runs other kernels and so is a CpuKernel of its own.
CpuKernelPtr prepare_expert_product(const Kernel& kernel, int threads);

/// Converts between any two types, strings among them.
Tensor cast_any(const Tensor& x, DType dtype);

}  // namespace jumar::hal::cpu
