#include "runtime/ir/blocked_weights.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "hal/cpu/lent_workers.hpp"
#include "messages/plan/tuned.hpp"
#include "messages/values/numeric.hpp"

namespace jumar {
namespace {

/// Calls `visit(column, block, its numbers, scale, zero point)` for each block, from several threads.
template <class Visit>
void for_each_block(const BlockedWeights& weights, const Visit& visit) {
  const Tensor numbers = weights.numbers->take();
  const Tensor scales = weights.scales->take();
  const Tensor zeros = weights.zero_points ? weights.zero_points->take() : Tensor();
  const int64_t blocks = weights.blocks();
  const int bits = bits_of(weights.packed);
  hal::cpu::LentWorkers::current().parallel_for((weights.columns - 1) / kBlockedColumns + 1, [&](int64_t strip, int) {
    const int64_t first = strip * kBlockedColumns;
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t column = first; column < std::min(first + kBlockedColumns, weights.columns); ++column) {
        const int64_t entry = column * blocks + block;
        const double zero = !weights.zero_points ? 1 << (bits - 1)
                            : zeros.dtype() == DType::U8
                                ? load_number(weights.packed, zeros.data() + column * weights.zero_point_bytes(), block)
                                : zeros.number_at(entry);
        visit(column, block, numbers.data() + entry * weights.block_size * bits / 8, scales.number_at(entry), zero);
      }
    }
  });
}

}  // namespace

Tensor BlockedWeights::operator()() const {
  Tensor matrix(DType::F32, {depth, columns});
  float* out = matrix.values<float>().data();
  for_each_block(*this, [&](int64_t column, int64_t block, const std::byte* levels, double scale, double zero) {
    for (int64_t i = 0; i < std::min(block_size, depth - block * block_size); ++i) {
      const auto level = static_cast<double>(load_integer(packed, levels, i));
      out[(block * block_size + i) * columns + column] = static_cast<float>((level - zero) * scale);
    }
  });
  return matrix;
}

Dims BlockedWeights::strips_shape() const {
  return {(columns - 1) / kBlockedColumns + 1, blocks(), block_size * bits_of(packed) / 32 + 2, kBlockedColumns};
}

Tensor BlockedWeights::in_strips() const {
  const Dims shape = strips_shape();
  Tensor strips = Tensor::zeros(DType::U32, shape);
  uint32_t* out = strips.values<uint32_t>().data();
  const int64_t rows = shape[2];
  for_each_block(*this, [&](int64_t column, int64_t block, const std::byte* levels, double scale, double zero) {
    uint32_t* to =
        out + (column / kBlockedColumns * shape[1] + block) * rows * kBlockedColumns + column % kBlockedColumns;
    to[0] = std::bit_cast<uint32_t>(static_cast<float>(scale));
    to[kBlockedColumns] = std::bit_cast<uint32_t>(static_cast<float>(-zero * scale));
    for (int64_t row = 2; row < rows; ++row, levels += 4) std::memcpy(to + row * kBlockedColumns, levels, 4);
  });
  return strips;
}

}  // namespace jumar
