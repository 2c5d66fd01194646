#include "hal/device/host_kernel.hpp"

namespace jumar::hal {
namespace {

cpu::CpuKernelPtr prepare_on_cpu(const Kernel& kernel, const Device& device) {
  const Op& op = kernel.op;
  const bool composite = std::holds_alternative<Softmax>(op) || std::holds_alternative<Normalize>(op) ||
                         std::holds_alternative<Attention>(op) || std::holds_alternative<Layer>(op);
  const int threads = device.profile().threads;
  const auto& expand = device.options().expand;
  return composite && expand ? cpu::prepare_plan(expand(kernel), threads) : cpu::prepare(kernel, threads);
}

}  // namespace

HostKernel::HostKernel(const Kernel& kernel, const Device& device)
    : kernel_(prepare_on_cpu(kernel, device)), pausable_(dynamic_cast<const cpu::PausableKernel*>(kernel_.get())) {}

}  // namespace jumar::hal
