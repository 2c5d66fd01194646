#include "hal/cpu/matmul/blocked.hpp"

#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/matmul/blocked_matmul.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/matmul/blocked-inl.hpp"

// Weights of a few bits stay so in memory, whose speed bounds a decoder. They become floats in registers for one row,
// and in cache for more.

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

/// A strip is read in slices. Each vector of a slice needs four registers, so NEON's narrow ones cover only one panel.
constexpr int64_t kSliceColumns = HWY_ARCH_ARM_A64 ? kPanelColumns : kBlockedColumns;
constexpr int kVectors = kSliceColumns / kWidth;

/// Calls `use(k, vector, weights)` for each step k of `blocks` blocks, in the slice that starts at `column`.
template <int kBitCount, class Use>
HWY_INLINE void for_each_weight(const Word* block, int64_t column, int64_t blocks, const BlockedSize& size,
                                const Use& use) {
  constexpr int kPerWord = 32 / kBitCount;
  const auto mask = hn::Set(kBits, (1U << kBitCount) - 1);
  const int64_t lane = column % kBlockedColumns;
  for (int64_t k = 0; blocks > 0; --blocks, block += size.block_words) {
    const Word* from = block + size.header_words + lane;
    Floats scales[kVectors];
    load_scales(block, size.scale_type, lane, scales);
    Floats shifts[kVectors];
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      shifts[v] = size.has_shifts ? load_streamed(from - kBlockedColumns + v * kWidth)
                                  : hn::Mul(scales[v], hn::Set(kFloats, -(1 << (kBitCount - 1))));
    }
    for (const int64_t end = k + size.block_size; k < end; from += kBlockedColumns, k += kPerWord) {
      hn::Vec<hn::RebindToUnsigned<FloatTag>> words[kVectors];
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) words[v] = hn::BitCast(kBits, load_streamed(from + v * kWidth));
      JUMAR_UNROLLED for (int i = 0; i < kPerWord; ++i) {
        JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
          const Floats level = hn::ConvertTo(kFloats, hn::BitCast(kIntegers, hn::And(words[v], mask)));
          use(k + i, v, hn::MulAdd(level, scales[v], shifts[v]));
          words[v] = hn::ShiftRight<kBitCount>(words[v]);
        }
      }
    }
  }
}

template <int kBitCount>
class BlockedProduct final : public CpuKernel {
 public:
  BlockedProduct(const BlockedMatMul& work, const Kernel& kernel, int threads)
      : tail_(work.tail),
        size_(work, kernel, threads),
        // For few rows, the floats should stay in the first-level cache.
        pass_depth_(
            std::min(size_.depth, std::max<int64_t>(size_.block_size, size_.rows <= 4 * kTileRows ? 128 : 512))),
        scratch_(threads),
        floats_(scratch_.per_thread(size_.rows == 1 ? 0 : pass_depth_ * kSliceColumns * sizeof(float))) {}

  size_t scratch_bytes() const override { return scratch_.bytes(); }
  std::string implementation() const override { return "blocked matmul"; }

  void run(const Call& call) const override {
    call.workers.parallel_for(size_.chunks, [&](int64_t chunk, int worker) {
      const Range columns = size_.columns_of(chunk);
      auto for_each_slice = [&](auto multiply) {
        for (int64_t column = columns.begin; column < columns.end; column += kSliceColumns) {
          call.poll();
          multiply(Range{column, std::min(column + kSliceColumns, columns.end)});
        }
      };
      if (size_.rows == 1) return for_each_slice([&](Range slice) { one_row(call, slice); });
      for (int64_t part = 0; part < size_.row_parts(); ++part) {
        for (int64_t first = 0; first < size_.depth; first += pass_depth_) {
          for_each_slice([&](Range slice) { many_rows(call, worker, size_.rows_of(part), slice, first); });
        }
      }
    });
  }

 private:
  void one_row(const Call& call, Range columns) const {
    const auto* x = static_cast<const float*>(call.inputs[0]);
    Floats sums[kVectors];
    JUMAR_UNROLLED for (Floats& sum : sums) sum = hn::Zero(kFloats);
    for_each_weight<kBitCount>(
        size_.block(call, columns.begin, 0), columns.begin, size_.depth / size_.block_size, size_,
        [&](int64_t k, int v, Floats w) HWY_ATTR { sums[v] = hn::MulAdd(hn::Set(kFloats, x[k]), w, sums[v]); });
    const TailOperands tail = TailOperands::of(tail_, call.inputs).at(columns.begin, columns.begin);
    float* out = static_cast<float*>(call.outputs[0]) + columns.begin;
    store_sums(sums, tail, out, columns.size());
    if (tail.activation) activate(*tail.activation, out, columns.size());
  }

  /// One pass, over the depth from `first`.
  void many_rows(const Call& call, int worker, Range rows, Range columns, int64_t first) const {
    auto* floats = scratch_.at<float>(call, floats_, worker);
    const int64_t offset = rows.begin * size_.columns + columns.begin;
    float* out = static_cast<float*>(call.outputs[0]) + offset;
    const TailOperands whole_tail = TailOperands::of(tail_, call.inputs).at(offset, columns.begin);
    const int64_t depth = std::min(pass_depth_, size_.depth - first);
    for_each_weight<kBitCount>(size_.block(call, columns.begin, first), columns.begin, depth / size_.block_size, size_,
                               [=](int64_t k, int v, Floats w)
                                   HWY_ATTR { hn::Store(w, kFloats, floats + k * kSliceColumns + v * kWidth); });
    // Each pass continues the sums of the one before, so they round as one_row's do, whatever the number of rows.
    multiply_({.rows = rows.size(),
               .columns = columns.size(),
               .words = depth,
               .a = static_cast<const float*>(call.inputs[0]) + rows.begin * size_.depth + first,
               .a_stride = size_.depth,
               .b = {floats, kPanelColumns, kSliceColumns},
               .out = out,
               .out_stride = size_.columns,
               .partial_sums = first == 0 ? nullptr : out,
               .tail = first + depth == size_.depth ? whole_tail : TailOperands()});
  }

  Multiply multiply_ = multiply_for(Arithmetic::F32);
  Tail tail_;
  BlockedSize size_;
  int64_t pass_depth_;
  ScratchLayout scratch_;
  ScratchLayout::Slot floats_;
};

}  // namespace

CpuKernelPtr exported(const BlockedMatMul& work, const Kernel& kernel, int threads) {
  if (work.bits == 2) return std::make_shared<BlockedProduct<2>>(work, kernel, threads);
  if (work.bits == 4) return std::make_shared<BlockedProduct<4>>(work, kernel, threads);
  return std::make_shared<BlockedProduct<8>>(work, kernel, threads);
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

CpuKernelPtr prepare_work(const BlockedMatMul& work, const Kernel& kernel, int threads) {
  return work.rounds_input ? prepare_rounded(work, kernel, threads) : JUMAR_BEST_VERSION(work, kernel, threads);
}

}  // namespace jumar::hal::cpu
#endif
