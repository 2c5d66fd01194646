
#include <random>

#include "hal/cpu/host/host.hpp"

namespace jumar::hal::cpu {
namespace {

/// Each block has a generator of its own, so the numbers do not depend on how many threads draw them.
constexpr int64_t kBlock = 1 << 15;

/// () -> F32 or F64 numbers: standard normal if `normal`, else uniform in [0, 1). Every run draws new ones. With a
/// `seed`, the series of runs is the same in every process, so this kernel alone keeps state: a count of its runs.
KernelBody random_numbers(const Kernel& kernel) {
  const auto* given = std::get_if<int64_t>(find_attribute(kernel, "seed"));
  std::random_device entropy;
  const uint64_t seed = given ? *given : uint64_t{entropy()} << 32 | entropy();
  return [seed, runs = std::make_shared<std::atomic<uint64_t>>()](const Operands& io) {
    const Tensor y = io.output(0);
    const bool normal = io.integer("normal");
    const int64_t blocks = (y.size() + kBlock - 1) / kBlock;
    const uint64_t first_block = runs->fetch_add(1) * blocks;
    io.for_ranges(blocks, 10.0 * kBlock, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        std::mt19937_64 generator(seed + (first_block + block) * 0x9E3779B97F4A7C15U);
        with_real_type(y.dtype(), [&]<class T>(T) {
          auto draw = [&](auto distribution) {
            std::generate_n(data_of<T>(y) + block * kBlock, std::min(kBlock, y.size() - block * kBlock),
                            [&] { return distribution(generator); });
          };
          normal ? draw(std::normal_distribution<T>()) : draw(std::uniform_real_distribution<T>());
        });
      }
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
    const double* row = data_of<double>(totals) + i / classes.shape()[1] * count;
    const double target = data_of<double>(uniform)[i] * row[count - 1];
    data_of<int64_t>(classes)[i] = std::upper_bound(row, row + count - 1, target) - row;
  }
}

}  // namespace

HostKernels random_kernels() { return {{.name = "Random", .prepare = random_numbers}, {"PickClasses", pick_classes}}; }

}  // namespace jumar::hal::cpu
