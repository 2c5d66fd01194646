#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <random>

#include "hal/cpu/tile/tile.hpp"
#include "messages/values/numeric.hpp"

// Runs vector kernels so that a step past an operand's end, or a result left unwritten, shows.

namespace jumar::testing {

/// Runs chunks backwards, under changing worker numbers.
class BackwardWorkers final : public hal::Workers {
 public:
  explicit BackwardWorkers(int size) : size_(size) {}
  int size() const override { return size_; }

 private:
  void spread(int64_t chunks, ChunkFunction function, void* context) override {
    for (int64_t chunk = chunks; chunk-- > 0;) function(context, chunk, static_cast<int>(chunk % size_));
  }

  int size_;
};

/// A tensor of junk that ends where an unreadable page starts.
inline Tensor fenced(DType dtype, const Dims& shape) {
  const size_t page = getpagesize();
  const size_t bytes = byte_count(dtype, element_count(shape));
  const size_t usable = (bytes + page - 1) / page * page;
  auto* start =
      static_cast<std::byte*>(mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + usable, page, PROT_NONE);
  std::memset(start, 0x5A, usable);
  return {dtype, shape, std::shared_ptr<void>(start + usable - bytes, [=](void*) { munmap(start, usable + page); })};
}

/// Multiples of a quarter in [-4, 4], so that sums are exact in any order; small integers otherwise.
inline Tensor small_numbers(DType dtype, const Dims& shape, std::mt19937& random) {
  Tensor tensor = fenced(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int draw = static_cast<int>(random() % 33) - 16;
    if (is_float(dtype)) {
      store_number(dtype, tensor.data(), i, draw / 4.0);
    } else {
      store_integer(dtype, tensor.data(), i, dtype == DType::Bool ? draw & 1 : draw);
    }
  }
  return tensor;
}

inline Type type_of(const Tensor& tensor) { return {tensor.dtype(), shape_of(tensor.shape())}; }

/// With `overwritten`, the first output lies over a copy of that input.
inline std::vector<Tensor> run_fenced(const Kernel& kernel, const std::vector<Tensor>& inputs, int overwritten = -1) {
  constexpr int kThreads = 3;
  std::vector<Tensor> outputs;
  std::vector<void*> from;
  std::vector<void*> to;
  for (const Tensor& input : inputs) from.push_back(input.data());
  for (const Type& type : kernel.outputs)
    to.push_back(outputs.emplace_back(fenced(type.dtype, evaluate(type.shape))).data());
  if (overwritten >= 0 && inputs[overwritten].byte_size() == outputs[0].byte_size() && outputs[0].size() > 0) {
    from[overwritten] = std::memcpy(to[0], from[overwritten], outputs[0].byte_size());
  }
  const hal::cpu::CpuKernelPtr prepared = hal::cpu::prepare(kernel, kThreads);
  const Tensor scratch = fenced(DType::U8, {static_cast<int64_t>(prepared->scratch_bytes())});
  BackwardWorkers workers(kThreads);
  prepared->run({from, to, scratch.data(), workers});
  return outputs;
}

inline Tensor run_primitive(const Op& op, const std::vector<Tensor>& inputs, DType dtype, const Dims& shape) {
  Kernel kernel{op, {}, {{dtype, shape_of(shape)}}};
  for (const Tensor& input : inputs) kernel.inputs.push_back(type_of(input));
  return run_fenced(kernel, inputs)[0];
}

/// What `difference` gives for equal tensors. A comparison with it prints what was found.
constexpr std::string_view kNoDifference;

/// The first element at which they differ by more than `tolerance`, relative or absolute, as text; or nothing.
inline std::string difference(const Tensor& got, const Tensor& expected, double tolerance = 0) {
  if (got.shape() != expected.shape() || got.dtype() != expected.dtype())
    return got.describe() + " for " + expected.describe();
  if (got == expected) return {};
  for (int64_t i = 0; i < got.size(); ++i) {
    const double a = got.number_at(i);
    const double b = expected.number_at(i);
    const bool close = is_float(got.dtype())
                           ? a == b || (std::isnan(a) && std::isnan(b)) ||
                                 (std::isfinite(b) && std::abs(a - b) <= tolerance * (1 + std::abs(b)))
                           : got.integer_at(i) == expected.integer_at(i);
    if (!close)
      return got.describe() + " at " + std::to_string(i) + ": " + std::to_string(a) + " for " + std::to_string(b);
  }
  return {};
}

/// Has kernels prepared for one instruction set while it lives.
struct SimdTarget {
  explicit SimdTarget(const std::string& name) { setenv("JUMAR_SIMD", name.c_str(), 1); }
  SimdTarget(const SimdTarget&) = delete;
  ~SimdTarget() { unsetenv("JUMAR_SIMD"); }
};

}  // namespace jumar::testing
