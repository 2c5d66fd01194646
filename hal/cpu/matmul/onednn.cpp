#include <dlfcn.h>

#include <filesystem>

#include "hal/cpu/matmul/kernels.hpp"
#include "messages/values/fail.hpp"

// Loading oneDNN costs a process 7 MiB and several milliseconds, and most never call it. So its kernels are a module,
// which is loaded on first use.

namespace jumar::hal::cpu {
namespace {

using Entry = void (*)(const Kernel& kernel, int threads, CpuKernelPtr& prepared);

/// Below this, creating a primitive takes longer than many runs of a plain kernel.
constexpr double kMinMultiplications = 1 << 18;

/// Found as the library loads, since its own path may be relative to a working directory that changes.
const std::filesystem::path kModule = [] {
  Dl_info self{};
  dladdr(&kMinMultiplications, &self);
  std::error_code ignored;
  return std::filesystem::absolute(self.dli_fname, ignored).parent_path() / "../lib/jumar/libjumar_onednn.so";
}();

Entry load_module() {
  void* module = dlopen(kModule.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!module) fail(ErrorCode::Unavailable, "the installation is incomplete: {}", dlerror());
  return reinterpret_cast<Entry>(dlsym(module, "jumar_prepare_onednn"));
}

}  // namespace

CpuKernelPtr prepare_onednn(const Kernel& kernel, int threads) {
  const DType dtype = kernel.inputs[0].dtype;
  if (dtype != DType::F32 && dtype != DType::F16 && dtype != DType::BF16) return nullptr;
  const Dims source = evaluate(kernel.inputs[0].shape);
  const Dims result = evaluate(kernel.outputs[0].shape);
  const double depth =
      std::holds_alternative<Conv>(kernel.op) ? kernel.inputs[1].elements().value() / result[1] : source.back();
  if (element_count(source) == 0 || depth * element_count(result) < kMinMultiplications) return nullptr;
  static const Entry entry = load_module();
  CpuKernelPtr prepared;
  entry(kernel, threads, prepared);
  return prepared;
}

}  // namespace jumar::hal::cpu
