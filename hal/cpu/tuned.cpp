#include "hal/cpu/tuned.hpp"

#include "hal/cpu/attention/one_query.hpp"
#include "hal/cpu/conv/planar.hpp"

namespace jumar::hal::cpu {

std::vector<WindowAxis> window_axes(const Kernel& kernel, const Dims& taps, const Window& window, size_t count,
                                    size_t first) {
  std::vector<WindowAxis> axes(count - taps.size());
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    axes.push_back({kernel.inputs[0].shape[first + axis].value(), kernel.outputs[0].shape[first + axis].value(),
                    taps[axis], window.strides[axis], window.dilations[axis], window.pads_before[axis].value()});
  }
  return axes;
}

CpuKernelPtr prepare_tuned(const Kernel& kernel, int threads) {
  if (const auto* pool = std::get_if<Pool>(&kernel.op)) return prepare_planar_pool(*pool, kernel, threads);
  if (const auto* conv = std::get_if<Conv>(&kernel.op)) {
    if (CpuKernelPtr planar = prepare_planar_depthwise(*conv, kernel, threads)) return planar;
  }
  const auto* tuned = std::get_if<Tuned>(&kernel.op);
  if (!tuned) return prepare_onednn(kernel, threads);
  if (const auto* attention = std::get_if<StridedAttention>(&tuned->kernel->work)) {
    if (CpuKernelPtr one_query = prepare_one_query(*attention, kernel, threads)) return one_query;
  }
  return std::visit([&](const auto& work) { return prepare_work(work, kernel, threads); }, tuned->kernel->work);
}

}  // namespace jumar::hal::cpu
