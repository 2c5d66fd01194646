#include "hal/cpu/reference/plain.hpp"

namespace jumar::hal::cpu {
namespace {

KernelBody body_of(const Kernel& kernel) {
  if (const auto* scatter = std::get_if<Scatter>(&kernel.op)) return plain_scatter(*scatter);
  if (const auto* cumulative = std::get_if<Cumulative>(&kernel.op)) return plain_cumulative(*cumulative);
  if (const auto* top_k = std::get_if<TopK>(&kernel.op)) return plain_top_k(*top_k);
  if (const auto* conv = std::get_if<Conv>(&kernel.op)) return plain_conv(*conv, kernel);
  if (const auto* pool = std::get_if<Pool>(&kernel.op)) return plain_pool(*pool, kernel);
  JUMAR_ASSERT(std::holds_alternative<MatMul>(kernel.op));
  return plain_matmul(kernel);
}

}  // namespace

CpuKernelPtr prepare_plain(const Kernel& kernel, int /*threads*/) { return make_kernel(kernel, body_of(kernel)); }

}  // namespace jumar::hal::cpu
