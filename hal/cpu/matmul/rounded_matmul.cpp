#include <array>
#include <bit>
#include <cstring>

#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/matmul/rounded_matmul.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/matmul/blocked-inl.hpp"
#include "hal/cpu/simd/dot_products-inl.hpp"
#if HWY_ARCH_ARM_A64
#include "hal/cpu/matmul/neon_steps.hpp"
#endif

// A BlockedMatMul that may round its input. Each block of a row becomes bytes with a scale, and is summed in integers.

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int kRowsAtOnce = 4;
/// Most 4-bit models have blocks of this size, so it has tiles of its own.
constexpr int64_t kUsualBlockSize = 32;
constexpr int64_t kAnyBlockSize = 0;
constexpr hn::Repartition<uint8_t, FloatTag> kUnsignedBytes;
constexpr hn::Repartition<int8_t, FloatTag> kSignedBytes;
using Integers = hn::Vec<hn::RebindToSigned<FloatTag>>;

struct BlockFacts {
  float scale;
  float sum;      // of the bytes
  int32_t start;  // of the block's integer sums; it takes the weights' zero point off
};

/// Lane i of the result is all lanes of `vectors[i]` combined. This takes a third of the work of reducing each alone.
template <class Combine>
HWY_INLINE Integers reduce_each(Integers (&vectors)[kWidth], const Combine& combine) {
  JUMAR_UNROLLED for (int64_t count = kWidth / 2; count > 0; count /= 2) {
    JUMAR_UNROLLED for (int64_t i = 0; i < count; ++i) {
      const Integers low = vectors[2 * i];
      const Integers high = vectors[2 * i + 1];
      vectors[i] = combine(hn::ConcatEven(kIntegers, high, low), hn::ConcatOdd(kIntegers, high, low));
    }
  }
  return vectors[0];
}

/// Rounds up to kWidth blocks, whose facts then fill the lanes of vectors.
HWY_INLINE void round_blocks(const float* x, int64_t blocks, int64_t block_size, int32_t zero_point, int8_t* to,
                             BlockFacts* facts) {
  Integers of_block[kWidth];
  for (int64_t block = 0; block < kWidth; ++block) {
    // As bits, NaN is the largest magnitude, so it reaches the scale.
    Integers most = hn::Zero(kIntegers);
    HWY_UNROLL(2) for (int64_t i = 0; block < blocks && i < block_size; i += kWidth) {
      most = hn::Max(most, hn::BitCast(kIntegers, hn::Abs(hn::LoadU(kFloats, x + block * block_size + i))));
    }
    of_block[block] = most;
  }
  const Floats largest =
      hn::BitCast(kFloats, reduce_each(of_block, [](Integers a, Integers b) HWY_ATTR { return hn::Max(a, b); }));
  const Floats top_level = hn::Set(kFloats, 127);
  const Floats least_invertible = hn::Set(kFloats, 4e-37F);
  std::array<float, kWidth> inverses{};
  hn::StoreU(hn::IfThenElseZero(hn::Gt(largest, least_invertible), hn::Div(top_level, largest)), kFloats,
             inverses.data());

  const hn::Rebind<int8_t, FloatTag> bytes;
  for (int64_t block = 0; block < kWidth; ++block) {
    Integers sum = hn::Zero(kIntegers);
    HWY_UNROLL(2) for (int64_t i = 0; block < blocks && i < block_size; i += kWidth) {
      const int64_t place = block * block_size + i;
      const Integers levels = hn::NearestInt(hn::Mul(hn::LoadU(kFloats, x + place), hn::Set(kFloats, inverses[block])));
      sum = hn::Add(sum, levels);
      hn::StoreU(hn::DemoteTo(bytes, levels), bytes, to + place);
    }
    of_block[block] = sum;
  }
  std::array<float, kWidth> scales{};
  std::array<int32_t, kWidth> sums{};
  hn::StoreU(hn::Div(largest, top_level), kFloats, scales.data());
  hn::StoreU(reduce_each(of_block, [](Integers a, Integers b) HWY_ATTR { return hn::Add(a, b); }), kIntegers,
             sums.data());
  for (int64_t block = 0; block < blocks; ++block) {
    facts[block] = {scales[block], static_cast<float>(sums[block]), -zero_point * sums[block]};
  }
}

/// One shift and mask of a word of weights gives four that lie `phases` steps apart. This puts their inputs together.
void sort_by_phase(int8_t* levels, int64_t count, int phases) {
  const hn::FixedTag<int8_t, 16> d;
  std::array<int8_t, 16> sources{};
  for (int i = 0; i < 16; ++i) sources[i] = static_cast<int8_t>((i & -(4 * phases)) + i % 4 * phases + i / 4 % phases);
  const auto order = hn::LoadU(d, sources.data());
  for (int64_t i = 0; i < count; i += 16)
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, levels + i), order), d, levels + i);
}

template <int kBitCount, bool kExtension>
HWY_INLINE Integers add_products(Integers weights, Integers inputs, Integers sum) {
  // Without VNNI, x86 can still sum pairs of products in 16 bits, which is safe for weights of fewer than 8.
  if constexpr (HWY_ARCH_X86 && !kExtension && kBitCount < 8) {
    const hn::Repartition<int16_t, FloatTag> pairs;
    const auto pair_sums =
        hn::SatWidenMulPairwiseAdd(pairs, hn::BitCast(kUnsignedBytes, weights), hn::BitCast(kSignedBytes, inputs));
    return hn::Add(sum, hn::WidenMulPairwiseAdd(kIntegers, pair_sums, hn::Set(pairs, 1)));
  }
  return add_byte_products<kExtension>(weights, inputs, sum);
}

/// Rows of the rounded input by kVectors of a strip of the weights.
struct Tile {
  const BlockedSize& size;
  int64_t blocks;  // in a row
  const int8_t* levels;
  const BlockFacts* facts;
  const Word* strip;
  int64_t lane;  // of the first column, in the strip
  int64_t columns;
  TailOperands tail;
  float* out;
};

/// Scales one block's integer sums, and adds them to the totals.
template <bool kHasShifts, int kRows>
HWY_INLINE void add_block(const Integers (&sums)[kRows][kVectors], const Floats (&scales)[kVectors], const Word* shifts,
                          const BlockFacts* facts, int64_t facts_stride, Floats (&totals)[kRows][kVectors]) {
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    const Floats shift = kHasShifts ? load_streamed(shifts + v * kWidth) : hn::Zero(kFloats);
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      const BlockFacts& row = facts[r * facts_stride];
      const Floats levels = hn::ConvertTo(kFloats, sums[r][v]);
      const Floats sum = kHasShifts ? hn::MulAdd(levels, scales[v], hn::Mul(shift, hn::Set(kFloats, row.sum)))
                                    : hn::Mul(levels, scales[v]);
      totals[r][v] = hn::MulAdd(sum, hn::Set(kFloats, row.scale), totals[r][v]);
    }
  }
}

/// Multiplies one word of each column of weights by the inputs that belong to it. Returns the steps that it took.
template <int kBitCount, bool kExtension, int kRows>
HWY_INLINE int add_steps(const Word* from, const int8_t* levels, int64_t depth, Integers (&sums)[kRows][kVectors]) {
  const auto mask = hn::BitCast(kIntegers, hn::Set(kUnsignedBytes, (1 << kBitCount) - 1));
  JUMAR_UNROLLED for (int phase = 0; phase < 8 / kBitCount; ++phase, levels += 4) {
    Integers weights[kVectors];
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Floats words = phase == 0 ? load_streamed(from + v * kWidth) : hn::LoadU(kFloats, from + v * kWidth);
      weights[v] = hn::And(hn::ShiftRightSame(hn::BitCast(kIntegers, words), phase * kBitCount), mask);
    }
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      int32_t four = 0;
      std::memcpy(&four, levels + r * depth, sizeof four);
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = add_products<kBitCount, kExtension>(weights[v], hn::Set(kIntegers, four), sums[r][v]);
      }
    }
  }
  return 32 / kBitCount;
}

#if HWY_ARCH_ARM_A64
/// Multiplies the four inputs in lane kLane of each row by their weights.
template <int kBitCount, int kLane, class Inputs, int kRows>
HWY_INLINE void add_lane(const Word* from, const Inputs (&inputs)[kRows], Integers (&sums)[kRows][kVectors]) {
  constexpr int kPhases = 8 / kBitCount;
  constexpr int kPhase = kLane % kPhases;
  from += kLane / kPhases * kBlockedColumns;
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    // The vectors share a cache line, so only the first prefetches.
    const Floats words = kPhase == 0 && v == 0 ? load_streamed(from) : hn::LoadU(kFloats, from + v * kWidth);
    auto weights = hn::ShiftRight<kPhase * kBitCount>(hn::BitCast(kUnsignedBytes, words));
    if constexpr (kPhase + 1 < kPhases) weights = hn::And(weights, hn::Set(kUnsignedBytes, (1 << kBitCount) - 1));
    if constexpr (kBitCount == 8) weights = without_byte_bias(weights);
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      add_lane_products<Arithmetic::Int8, kLane>(weights, inputs[r], sums[r][v]);
    }
  }
}

/// Arm's dot products read the inputs from the lanes of a register, so they take 16 steps at once.
template <int kBitCount, bool kExtension, int kRows>
  requires kExtension
HWY_INLINE int add_steps(const Word* from, const int8_t* levels, int64_t depth, Integers (&sums)[kRows][kVectors]) {
  hn::Vec<decltype(kSignedBytes)> inputs[kRows];
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) inputs[r] = hn::LoadU(kSignedBytes, levels + r * depth);
  add_lane<kBitCount, 0>(from, inputs, sums);
  add_lane<kBitCount, 1>(from, inputs, sums);
  add_lane<kBitCount, 2>(from, inputs, sums);
  add_lane<kBitCount, 3>(from, inputs, sums);
  return hn::MaxLanes(kSignedBytes);
}
#endif

/// Asks for the lines that the tile ends with. Another core may have them, from an earlier use of the working memory.
template <int kRows>
HWY_INLINE void prefetch_ends(const Tile& tile) {
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
    JUMAR_UNROLLED for (int64_t column = 0; column < kVectors * kWidth; column += kCacheLine / sizeof(float)) {
      if (column >= tile.columns) continue;
      prefetch_for_writing(tile.out + r * tile.size.columns + column);
      if (tile.tail.residual) __builtin_prefetch(tile.tail.residual + r * tile.size.columns + column);
    }
  }
}

/// Adds the products of one block to `sums`. The loop is unrolled if its length is known when it is compiled.
template <int kBitCount, bool kExtension, int kRows>
HWY_INLINE void sum_block(const Word* from, const int8_t* levels, int64_t block_size, int64_t depth,
                          Integers (&sums)[kRows][kVectors]) {
  // A loop that is known to run lets the compiler keep the sums in registers.
  int64_t step = 0;
  HWY_UNROLL(4) do {
    const int steps = add_steps<kBitCount, kExtension>(from, levels + step, depth, sums);
    step += steps;
    from += steps * kBitCount / 32 * kBlockedColumns;
  }
  while (step < block_size);
}

template <int kBitCount, bool kExtension, int64_t kBlockSize, int kRows>
void multiply_tile(const Tile& tile) {
  const BlockedSize size = tile.size;
  const int64_t block_size = kBlockSize == kAnyBlockSize ? size.block_size : kBlockSize;
  const int64_t blocks = tile.blocks;
  prefetch_ends<kRows>(tile);
  Floats totals[kRows][kVectors];
  JUMAR_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) totals[i / kVectors][i % kVectors] = hn::Zero(kFloats);
  const Word* header = tile.strip;
  for (int64_t block = 0; block < blocks; ++block, header += size.block_words) {
    Integers sums[kRows][kVectors];
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      JUMAR_UNROLLED for (Integers& sum : sums[r]) sum = hn::Set(kIntegers, tile.facts[r * blocks + block].start);
    }
    const Word* words = header + size.header_words + tile.lane;
    sum_block<kBitCount, kExtension>(words, tile.levels + block * block_size, block_size, size.depth, sums);

    Floats scales[kVectors];
    load_scales(header, size.scale_type, tile.lane, scales);
    if (size.has_shifts) {
      add_block<true>(sums, scales, words - kBlockedColumns, tile.facts + block, blocks, totals);
    } else {
      add_block<false>(sums, scales, nullptr, tile.facts + block, blocks, totals);
    }
  }
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
    store_sums(totals[r], tile.tail.at(r * size.columns, 0), tile.out + r * size.columns, tile.columns);
  }
}

using TileFunctions = std::array<void (*)(const Tile&), kRowsAtOnce>;

template <bool kExtension, int... kRows>
TileFunctions tiles_for(const BlockedMatMul& work, std::integer_sequence<int, kRows...>) {
  if (work.bits == 2) return {multiply_tile<2, kExtension, kAnyBlockSize, kRows + 1>...};
  if (work.bits == 8) return {multiply_tile<8, kExtension, kAnyBlockSize, kRows + 1>...};
  if (work.block_size == kUsualBlockSize) return {multiply_tile<4, kExtension, kUsualBlockSize, kRows + 1>...};
  return {multiply_tile<4, kExtension, kAnyBlockSize, kRows + 1>...};
}

/// How a product is cut into chunks for the threads.
struct Grid {
  int64_t row_parts;
  int64_t column_parts;
};

Grid grid_for(const BlockedSize& size, int threads) {
  // With so many rows, a strip is enough work for a chunk, and a thread that falls behind holds nobody up for long.
  constexpr int64_t kRowsForSingleStrips = 32;
  // Threads that have rows of their own pass no inputs or results to each other. But each must read all weights, which
  // pays only where the rows are many and the strips are few.
  constexpr int64_t kLeastOwnRows = 64;
  constexpr int64_t kManyStripsEach = 16;
  if (size.chunks == 1 || size.rows < kRowsForSingleStrips) return {size.row_parts(), size.chunks};
  const int64_t strips = divide_up(size.columns, kBlockedColumns);
  if (strips >= kManyStripsEach * threads) return {size.row_parts(), strips};
  return {std::max(size.row_parts(), std::min<int64_t>(threads, size.rows / kLeastOwnRows)), strips};
}

class RoundedProduct final : public CpuKernel {
 public:
  RoundedProduct(const BlockedMatMul& work, const Kernel& kernel, int threads)
      : work_(work),
        size_(work, kernel, threads),
        blocks_(size_.depth / work.block_size),
        rounding_chunks_(std::min(size_.rows, chunks_for(32.0 * size_.rows * size_.depth, threads))),
        grid_(grid_for(size_, threads)),
        scratch_(threads),
        levels_(scratch_.shared(size_.rows * size_.depth)),
        facts_(scratch_.shared(size_.rows * blocks_ * sizeof(BlockFacts))) {
    constexpr auto kRows = std::make_integer_sequence<int, kRowsAtOnce>();
    tiles_ = instruction_set().byte_dots ? tiles_for<kHasByteExtension>(work, kRows) : tiles_for<false>(work, kRows);
    // Weights of fewer than 8 bits are signed bytes already.
    if (instruction_set().byte_dots && work.bits == 8) weight_bias_ = kByteBias<kHasByteExtension>;
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }
  std::string implementation() const override { return "rounded matmul"; }

  void run(const Call& call) const override {
    call.workers.parallel_for(
        rounding_chunks_, [&](int64_t chunk, int) { round_rows(call, share(size_.rows, rounding_chunks_, chunk)); });
    call.workers.parallel_for(grid_.row_parts * grid_.column_parts, [&](int64_t chunk, int) {
      multiply(call, share(size_.rows, grid_.row_parts, chunk / grid_.column_parts, kRowsAtOnce),
               share(size_.columns, grid_.column_parts, chunk % grid_.column_parts, kBlockedColumns));
    });
  }

 private:
  void round_rows(const Call& call, Range rows) const {
    auto* levels = scratch_.at<int8_t>(call, levels_);
    auto* facts = scratch_.at<BlockFacts>(call, facts_);
    const int32_t zero_point = (size_.has_shifts ? 0 : 1 << (work_.bits - 1)) - weight_bias_;
    const int64_t end = rows.end * blocks_;
    for (int64_t block = rows.begin * blocks_; block < end; block += kWidth) {
      call.poll();
      const int64_t first = block * work_.block_size;
      const float* x = static_cast<const float*>(call.inputs[0]) + first;
      if (work_.block_size == kUsualBlockSize && block + kWidth <= end) {
        round_blocks(x, kWidth, kUsualBlockSize, zero_point, levels + first, facts + block);  // with its loops unrolled
      } else {
        round_blocks(x, std::min(kWidth, end - block), work_.block_size, zero_point, levels + first, facts + block);
      }
    }
    sort_by_phase(levels + rows.begin * size_.depth, rows.size() * size_.depth, static_cast<int>(8 / work_.bits));
  }

  void multiply(const Call& call, Range rows, Range columns) const {
    const RowTiles row_tiles(rows.size(), kRowsAtOnce);
    const TailOperands tail = TailOperands::of(work_.tail, call.inputs);
    auto* out = static_cast<float*>(call.outputs[0]);
    for (int64_t column = columns.begin; column < columns.end; column += kVectors * kWidth) {
      call.poll();
      const int64_t width = std::min(kVectors * kWidth, columns.end - column);
      const Word* strip = size_.block(call, column, 0);
      for (int64_t index = 0; index < row_tiles.count; ++index) {
        const int64_t row = rows.begin + row_tiles[index].begin;
        const int64_t offset = row * size_.columns + column;
        tiles_[row_tiles[index].size() - 1]({.size = size_,
                                             .blocks = blocks_,
                                             .levels = scratch_.at<int8_t>(call, levels_) + row * size_.depth,
                                             .facts = scratch_.at<BlockFacts>(call, facts_) + row * blocks_,
                                             .strip = strip,
                                             .lane = column % kBlockedColumns,
                                             .columns = width,
                                             .tail = tail.at(offset, column),
                                             .out = out + offset});
      }
      if (tail.activation == nullptr) continue;
      float* sums = out + rows.begin * size_.columns + column;
      activate(*tail.activation, sums, size_.columns, sums, size_.columns, rows.size(), width);
    }
  }

  BlockedMatMul work_;
  BlockedSize size_;
  int64_t blocks_;  // in a row
  int64_t rounding_chunks_;
  Grid grid_;
  TileFunctions tiles_{};
  int32_t weight_bias_ = 0;  // what the multiplications take off each weight
  ScratchLayout scratch_;
  ScratchLayout::Slot levels_;
  ScratchLayout::Slot facts_;
};

}  // namespace

static CpuKernelPtr exported(const BlockedMatMul& work, const Kernel& kernel, int threads) {
  return std::make_shared<RoundedProduct>(work, kernel, threads);
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

CpuKernelPtr prepare_rounded(const BlockedMatMul& work, const Kernel& kernel, int threads) {
  return JUMAR_BEST_VERSION(work, kernel, threads);
}

}  // namespace jumar::hal::cpu
#endif
