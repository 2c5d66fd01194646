#pragma once

#include "hal/cpu/matmul/product.hpp"

namespace jumar::hal::cpu {

/// A bound BlockedMatMul. Threads share out its strips of columns, and each takes the rows in parts that stay in cache.
struct BlockedSize {
  BlockedSize(const BlockedMatMul& work, const Kernel& kernel, int threads)
      : block_size(work.block_size),
        depth(kernel.inputs[0].shape.back().value()),
        columns(kernel.outputs[0].shape.back().value()),
        rows(kernel.outputs[0].elements().value() / columns),
        scale_type(work.scale_type),
        block_words(kernel.inputs[1].shape[2].value()),
        header_words(block_words - block_size * work.bits / 32 * kBlockedColumns),
        has_shifts(header_words > kBlockedColumns),
        chunks(std::min(divide_up(columns, kBlockedColumns), chunks_for((rows + 4.0) * depth * columns, threads))) {}

  Range columns_of(int64_t chunk) const { return share(columns, chunks, chunk, kBlockedColumns); }
  int64_t row_parts() const { return divide_up(rows, 32 * kTileRows); }
  Range rows_of(int64_t part) const { return share(rows, row_parts(), part); }

  /// In the strip of `column`, the block that starts at step `k`.
  const Word* block(const Call& call, int64_t column, int64_t k) const {
    return static_cast<const Word*>(call.inputs[1]) + (column / kBlockedColumns * depth + k) / block_size * block_words;
  }

  int64_t block_size;
  int64_t depth;
  int64_t columns;
  int64_t rows;
  DType scale_type;
  int64_t block_words;
  int64_t header_words;  // the scales and shifts at the start of a block
  bool has_shifts;       // without them, the zero point is the middle level
  int64_t chunks;
};

/// For one that `rounds_input`.
CpuKernelPtr prepare_rounded(const BlockedMatMul& work, const Kernel& kernel, int threads);

}  // namespace jumar::hal::cpu
