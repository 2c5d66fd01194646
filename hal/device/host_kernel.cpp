#include "hal/device/host_kernel.hpp"

#include "messages/plan/op_traits.hpp"

namespace jumar::hal {
namespace {

cpu::CpuKernelPtr prepare_on_cpu(const Kernel& kernel, const Device& device) {
  const bool composite = has_trait(kernel.op, Trait::Composite);
  const int threads = device.profile().threads;
  const auto& expand = device.options().expand;
  return composite && expand ? cpu::prepare_plan(expand(kernel), threads) : cpu::prepare(kernel, threads);
}

}  // namespace

HostKernel::HostKernel(const Kernel& kernel, const Device& device)
    : kernel_(prepare_on_cpu(kernel, device)), pausable_(dynamic_cast<const cpu::PausableKernel*>(kernel_.get())) {}

}  // namespace jumar::hal
