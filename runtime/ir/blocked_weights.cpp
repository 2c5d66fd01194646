#include "runtime/ir/blocked_weights.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "hal/cpu/lent_workers.hpp"
#include "messages/plan/tuned.hpp"
#include "messages/values/numeric.hpp"

namespace jumar {
namespace {

constexpr int64_t kWordBytes = sizeof(uint32_t);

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
        const double zero = weights.zero_point(zeros, column, block);
        visit(column, block, numbers.data() + entry * weights.block_size * bits / 8, scales.number_at(entry), zero);
      }
    }
  });
}

/// F32[blocks, columns], with `entry(scale, zero point)` for each block.
template <class Entry>
Tensor table_by_block(const BlockedWeights& weights, const Entry& entry) {
  Tensor table(DType::F32, {weights.blocks(), weights.columns});
  const std::span<float> out = table.values<float>();
  for_each_block(weights, [&](int64_t column, int64_t block, const std::byte*, double scale, double zero) {
    out[block * weights.columns + column] = static_cast<float>(entry(scale, zero));
  });
  return table;
}

}  // namespace

double BlockedWeights::zero_point(const Tensor& table, int64_t column, int64_t block) const {
  if (!zero_points) return middle();
  if (table.dtype() == DType::U8) return load_number(packed, table.data() + column * zero_point_bytes(), block);
  return table.number_at(column * blocks() + block);
}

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

int64_t BlockedWeights::header_words() const {
  return kBlockedColumns * bits_of(strip_scales) / 8 / kWordBytes + (zero_points ? kBlockedColumns : 0);
}

Dims BlockedWeights::strips_shape() const {
  const int64_t level_words = kBlockedColumns * block_size * bits_of(packed) / 8 / kWordBytes;
  return {(columns - 1) / kBlockedColumns + 1, blocks(), header_words() + level_words};
}

Tensor BlockedWeights::in_strips() const {
  const Dims shape = strips_shape();
  Tensor strips = Tensor::zeros(DType::U32, shape);
  uint32_t* out = strips.values<uint32_t>().data();
  const int64_t header = header_words();
  const int64_t words = shape[2];
  for_each_block(*this, [&](int64_t column, int64_t block, const std::byte* levels, double scale, double zero) {
    uint32_t* to = out + (column / kBlockedColumns * shape[1] + block) * words;
    const int64_t lane = column % kBlockedColumns;
    store_number(strip_scales, to, lane, scale);
    if (zero_points) to[header - kBlockedColumns + lane] = std::bit_cast<uint32_t>(static_cast<float>(-zero * scale));
    for (int64_t word = header + lane; word < words; word += kBlockedColumns, levels += kWordBytes) {
      std::memcpy(to + word, levels, kWordBytes);
    }
  });
  return strips;
}

Tensor BlockedWeights::signed_levels() const {
  Tensor matrix = Tensor::zeros(signed_type(), {depth, columns});
  // Threads work on strips of an even number of columns, so no two write one byte.
  for_each_block(*this, [&](int64_t column, int64_t block, const std::byte* levels, double, double) {
    for (int64_t i = 0; i < block_size; ++i) {
      const int64_t level = load_integer(packed, levels, i) - middle();
      store_integer(matrix.dtype(), matrix.data(), (block * block_size + i) * columns + column, level);
    }
  });
  return matrix;
}

Tensor BlockedWeights::scales_by_block() const {
  return table_by_block(*this, [](double scale, double /*zero*/) { return scale; });
}

Tensor BlockedWeights::offsets_by_block() const {
  return table_by_block(*this, [&](double /*scale*/, double zero) { return middle() - zero; });
}

}  // namespace jumar
