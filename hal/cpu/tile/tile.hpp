#pragma once

#include <string>
#include <vector>

#include "hal/cpu/kernel.hpp"
#include "messages/tile_program.hpp"

namespace jumar::hal::cpu {

/// The instruction sets that this build and this CPU share, best first, such as "AVX3", "AVX2" and "SSE2".
/// A kernel is prepared for the first, or for the one that the environment variable JUMAR_SIMD then names.
std::vector<std::string> simd_targets();

class Schedule;

/// Vector work on one block of a matrix at a time, on the caller's thread: the tail of a matmul or convolution, while
/// its block is still in cache.
class TileTail {
 public:
  /// `nest` is bound, and has the axes [rows, columns] of the whole matrix, with any strides. It may reduce the
  /// columns; every block then has them all. A nest's only Store may overwrite an input that it loads by the same
  /// access.
  explicit TileTail(const LoopNest& nest);

  struct Block {
    int64_t first_row = 0;
    int64_t rows = 0;
    int64_t first_column = 0;
    int64_t columns = 0;
  };

  size_t scratch_bytes() const;
  /// Operands point at the whole matrix's first element. `scratch` is aligned to 64, and this call's alone.
  void run(std::span<void* const> inputs, std::span<void* const> outputs, Block block, std::byte* scratch) const;

 private:
  std::shared_ptr<const Schedule> schedule_;
};

}  // namespace jumar::hal::cpu
