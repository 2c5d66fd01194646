#include <algorithm>
#include <cstring>

#include "hal/cpu/kernel.hpp"
#include "hal/cpu/lent_workers.hpp"
#include "messages/plan/op_traits.hpp"
#include "messages/values/fail.hpp"
#include "messages/values/numeric.hpp"

namespace jumar::hal::cpu {
namespace {

/// Writes bytes that are known once the sizes are.
class FixedOutput final : public CpuKernel {
 public:
  explicit FixedOutput(Tensor output) : output_(std::move(output)) {}
  void run(const Call& call) const override {
    if (output_.size() > 0) std::memcpy(call.outputs[0], output_.data(), output_.byte_size());
  }

 private:
  Tensor output_;
};

/// A Reshape that the planner could not turn into an alias.
class CopyBytes final : public CpuKernel {
 public:
  explicit CopyBytes(size_t bytes) : bytes_(bytes) {}
  void run(const Call& call) const override { std::memmove(call.outputs[0], call.inputs[0], bytes_); }

 private:
  size_t bytes_;
};

bool is_empty(const Type& type) { return !type.boxed() && type.elements() == 0; }

}  // namespace

CpuKernelPtr prepare(const Kernel& kernel, int threads) {
  const Op& op = kernel.op;
  if (std::ranges::all_of(kernel.outputs, is_empty)) return std::make_shared<FixedOutput>(Tensor());
  if (const auto* sizes = std::get_if<Sizes>(&op)) {
    Tensor output = Tensor::zeros(kernel.outputs[0].dtype, evaluate(kernel.outputs[0].shape));
    for (size_t i = 0; i < sizes->values.size(); ++i) {
      store_integer(output.dtype(), output.data(), i, sizes->values[i].value());
    }
    return std::make_shared<FixedOutput>(std::move(output));
  }
  if (is_any<Reshape>(op)) return std::make_shared<CopyBytes>(kernel.outputs[0].bytes().value());
  if (is_any<HostCall>(op)) return prepare_host_call(kernel, threads);
  if (is_any<CachedAttention>(op)) return prepare_cached_attention(kernel, threads);
  if (is_any<Loop>(op)) return prepare_loop(kernel, threads);
  if (is_any<Tuned, MatMul, Conv, Pool>(op)) {
    if (CpuKernelPtr tuned = prepare_tuned(kernel, threads)) return tuned;
  }
  if (is_any<MatMul, Conv, Pool, Scatter, Cumulative, TopK>(op)) return prepare_plain(kernel, threads);
  if (has_trait(op, Trait::Composite) || is_any<Collective, Tuned>(op)) {
    fail(ErrorCode::Unsupported, "the host has no kernel for {}", name_of(op));
  }
  return prepare_tile(kernel, threads);
}

std::vector<Value> run_once(const Kernel& kernel, std::span<const Value> inputs) {
  auto address = [](const Type& type, const Value& value) -> void* {
    if (type.boxed()) return const_cast<Value*>(&value);
    return value.tensor.data();
  };
  std::vector<Value> outputs(kernel.outputs.size());
  std::vector<void*> input_addresses;
  std::vector<void*> output_addresses;
  for (size_t i = 0; i < inputs.size(); ++i) input_addresses.push_back(address(kernel.inputs[i], inputs[i]));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Type& type = kernel.outputs[i];
    if (!type.boxed()) outputs[i] = Tensor(type.dtype, evaluate(type.shape));
    output_addresses.push_back(address(type, outputs[i]));
  }
  Workers& workers = LentWorkers::current();
  const CpuKernelPtr prepared = prepare(kernel, workers.size());
  const Tensor scratch(DType::U8, {static_cast<int64_t>(prepared->scratch_bytes())});
  prepared->run({input_addresses, output_addresses, scratch.data(), workers});
  return outputs;
}

}  // namespace jumar::hal::cpu
