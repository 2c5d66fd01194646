#include "hal/cpu/reference/operands.hpp"

#include "hal/cpu/reference/elements.hpp"

namespace jumar::hal::cpu {
namespace {

/// Below this many operations, waking a thread costs more than it saves.
constexpr double kChunkCost = 32768;
constexpr int kChunksPerWorker = 8;
/// Longer chunks would keep a stopped request waiting.
constexpr double kMaxChunkCost = 4e6;

class BodyKernel final : public CpuKernel {
 public:
  BodyKernel(Kernel kernel, KernelBody body) : kernel_(std::move(kernel)), body_(std::move(body)) {}
  void run(const Call& call) const override { body_(Operands(kernel_, call)); }
  std::string implementation() const override { return "plain"; }

 private:
  Kernel kernel_;
  KernelBody body_;
};

}  // namespace

Tensor Operands::input(size_t index) const {
  const Type& type = kernel_.inputs[index];
  if (type.boxed()) return boxed_input(index).tensor;
  return Tensor::borrow(type.dtype, evaluate(type.shape), call_.inputs[index]);
}

const Value& Operands::boxed_input(size_t index) const {
  JUMAR_ASSERT(kernel_.inputs[index].boxed());
  return *static_cast<const Value*>(call_.inputs[index]);
}

Tensor Operands::output(size_t index) const {
  const Type& type = kernel_.outputs[index];
  JUMAR_ASSERT(!type.boxed());
  return Tensor::borrow(type.dtype, evaluate(type.shape), call_.outputs[index]);
}

void Operands::set_output(size_t index, Value value) const {
  if (kernel_.outputs[index].boxed()) {
    *static_cast<Value*>(call_.outputs[index]) = std::move(value);
  } else if (value.tensor.data() != call_.outputs[index]) {
    convert(value.tensor, output(index));
  }
}

Tensor Operands::staging(size_t index, DType dtype) const {
  const Type& type = kernel_.outputs[index];
  return type.dtype == dtype ? output(index) : Tensor(dtype, evaluate(type.shape));
}

void Operands::for_ranges(int64_t count, double cost, const std::function<void(int64_t, int64_t)>& body) const {
  if (count == 0) return;
  const double total = static_cast<double>(count) * cost;
  const double for_threads = std::min<double>(total / kChunkCost, call_.workers.size() * kChunksPerWorker);
  const auto chunks = static_cast<int64_t>(std::clamp<double>(std::max(for_threads, total / kMaxChunkCost), 1, count));
  call_.workers.parallel_for(chunks, [&](int64_t chunk, int) {
    poll();
    body(count * chunk / chunks, count * (chunk + 1) / chunks);
  });
}

const Attribute* find_attribute(const Kernel& kernel, std::string_view name) {
  const Attributes& attributes = std::get<HostCall>(kernel.op).attributes;
  const auto found = attributes.find(name);
  return found == attributes.end() ? nullptr : &found->second;
}

CpuKernelPtr make_kernel(const Kernel& kernel, KernelBody body) {
  return std::make_shared<BodyKernel>(kernel, std::move(body));
}

}  // namespace jumar::hal::cpu
