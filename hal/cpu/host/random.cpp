#include <algorithm>
#include <limits>
#include <random>

#include "hal/cpu/host/host.hpp"

namespace jumar::hal::cpu {
namespace {

/// Number `index` of the SplitMix64 series that starts at `state`. It needs none of the earlier numbers, so threads
/// can share out the series.
uint64_t split_mix(uint64_t state, uint64_t index) {
  uint64_t bits = state + (index + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

uint64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

/// () -> F32 or F64 numbers, uniform in [0, 1). Every run draws new ones. With a `seed`, the series of runs is the same
/// in every process, so this kernel alone keeps state: a count of its runs.
KernelBody random_numbers(const Kernel& kernel) {
  const auto* given = std::get_if<int64_t>(find_attribute(kernel, "seed"));
  const uint64_t seed = given ? *given : fresh_seed();
  return [seed, runs = std::make_shared<std::atomic<uint64_t>>()](const Operands& io) {
    const Tensor y = io.output(0);
    const uint64_t state = split_mix(split_mix(seed, 0), runs->fetch_add(1));
    io.for_ranges(y.size(), 3, [&](int64_t begin, int64_t end) {
      with_real_type(y.dtype(), [&]<class T>(T) {
        constexpr int kDigits = std::numeric_limits<T>::digits;
        constexpr T kUnit = T{1} / static_cast<T>(int64_t{1} << kDigits);
        T* numbers = data_of<T>(y);
        for (int64_t i = begin; i < end; ++i) {
          numbers[i] = static_cast<T>(split_mix(state, i) >> (64 - kDigits)) * kUnit;
        }
      });
    });
  };
}

/// (F64 running totals[N, C], F64 uniform[N, S]) -> I64[N, S]: the class in whose share each number falls.
void pick_classes(const Operands& io) {
  const Tensor totals = io.input(0);
  const Tensor uniform = io.input(1);
  const Tensor classes = io.output(0);
  const int64_t count = totals.shape()[1];
  for (int64_t i = 0; i < classes.size(); ++i) {
    io.poll();
    const double* row = data_of<double>(totals) + i / classes.shape()[1] * count;
    const double target = data_of<double>(uniform)[i] * row[count - 1];
    data_of<int64_t>(classes)[i] = std::upper_bound(row, row + count - 1, target) - row;
  }
}

}  // namespace

HostKernels random_kernels() { return {{.name = "Random", .prepare = random_numbers}, {"PickClasses", pick_classes}}; }

}  // namespace jumar::hal::cpu
