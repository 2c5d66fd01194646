#include "hal/cpu/tuned/product.hpp"

#include "hal/cpu/tile/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tuned/blocked_matmul.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/tuned/tail-inl.hpp"

// Weights of a few bits stay so in memory, whose speed bounds a decoder. They become floats in registers for one row,
// and in cache for more.

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectors = kBlockedColumns / kWidth;
constexpr int64_t kFetchedWordsAhead = 2560;

/// Calls `use(k, vector, weights)` for each step k of `blocks` blocks of a strip.
template <int kBitCount, class Use>
HWY_INLINE void for_each_weight(const Word* from, int64_t blocks, int64_t block_size, const Use& use) {
  constexpr int kPerWord = 32 / kBitCount;
  const auto mask = hn::Set(kBits, (1U << kBitCount) - 1);
  auto load = [](const Word* place) HWY_ATTR {
    __builtin_prefetch(place + kFetchedWordsAhead);
    return hn::LoadU(kFloats, place);
  };
  for (int64_t k = 0; blocks > 0; --blocks) {
    Floats scales[kVectors];
    Floats shifts[kVectors];
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      scales[v] = load(from + v * kWidth);
      shifts[v] = load(from + kBlockedColumns + v * kWidth);
    }
    from += 2 * kBlockedColumns;
    for (const int64_t end = k + block_size; k < end; from += kBlockedColumns, k += kPerWord) {
      hn::Vec<hn::RebindToUnsigned<FloatTag>> words[kVectors];
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) words[v] = hn::BitCast(kBits, load(from + v * kWidth));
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
        block_size_(work.block_size),
        depth_(kernel.inputs[0].shape.back().value()),
        columns_(kernel.outputs[0].shape.back().value()),
        rows_(kernel.outputs[0].elements().value() / columns_),
        block_words_(kernel.inputs[1].shape[2].value() * kBlockedColumns),
        // For few rows, the floats should stay in the first-level cache.
        pass_depth_(std::min(depth_, std::max<int64_t>(block_size_, rows_ <= 4 * kTileRows ? 128 : 512))),
        chunks_(std::min(divide_up(columns_, kBlockedColumns), chunks_for((rows_ + 4.0) * depth_ * columns_, threads))),
        scratch_(threads),
        floats_(scratch_.per_thread(rows_ == 1 ? 0 : pass_depth_ * kBlockedColumns * sizeof(float))) {}

  size_t scratch_bytes() const override { return scratch_.bytes(); }
  std::string implementation() const override { return "blocked matmul"; }

  void run(const Call& call) const override {
    call.workers.parallel_for(chunks_, [&](int64_t chunk, int worker) {
      const Range columns = share(columns_, chunks_, chunk, kBlockedColumns);
      auto for_each_strip = [&](auto multiply) {
        for (int64_t column = columns.begin; column < columns.end; column += kBlockedColumns) {
          multiply(Range{column, std::min(column + kBlockedColumns, columns.end)});
        }
      };
      if (rows_ == 1) return for_each_strip([&](Range strip) { one_row(call, strip); });
      const int64_t blocks = divide_up(rows_, kBlockRows);
      for (int64_t block = 0; block < blocks; ++block) {
        for (int64_t first = 0; first < depth_; first += pass_depth_) {
          for_each_strip([&](Range strip) { many_rows(call, worker, share(rows_, blocks, block), strip, first); });
        }
      }
    });
  }

 private:
  static constexpr int64_t kBlockRows = 32 * kTileRows;

  const Word* weights(const Call& call, int64_t column, int64_t k) const {
    return static_cast<const Word*>(call.inputs[1]) +
           (column / kBlockedColumns * depth_ + k) / block_size_ * block_words_;
  }

  void one_row(const Call& call, Range columns) const {
    const auto* x = static_cast<const float*>(call.inputs[0]);
    Floats sums[kVectors];
    JUMAR_UNROLLED for (Floats& sum : sums) sum = hn::Zero(kFloats);
    for_each_weight<kBitCount>(weights(call, columns.begin, 0), depth_ / block_size_, block_size_,
                               [&](int64_t k, int v, Floats w)
                                   HWY_ATTR { sums[v] = hn::MulAdd(hn::Set(kFloats, x[k]), w, sums[v]); });
    const TailOperands tail = TailOperands::of(tail_, call.inputs).at(columns.begin, columns.begin);
    float* out = static_cast<float*>(call.outputs[0]) + columns.begin;
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const int64_t left = columns.size() - v * kWidth;
      if (left <= 0) continue;
      if (tail.bias) sums[v] = hn::Add(sums[v], load_some(tail.bias + v * kWidth, left));
      if (tail.residual) sums[v] = hn::Add(sums[v], load_some(tail.residual + v * kWidth, left));
      store_some(sums[v], out + v * kWidth, left);
    }
    if (tail.activation) activate(*tail.activation, out, columns.size());
  }

  /// One pass, over the depth from `first`.
  void many_rows(const Call& call, int worker, Range rows, Range columns, int64_t first) const {
    auto* floats = scratch_.at<float>(call, floats_, worker);
    const int64_t offset = rows.begin * columns_ + columns.begin;
    float* out = static_cast<float*>(call.outputs[0]) + offset;
    const TailOperands whole_tail = TailOperands::of(tail_, call.inputs).at(offset, columns.begin);
    const int64_t depth = std::min(pass_depth_, depth_ - first);
    for_each_weight<kBitCount>(weights(call, columns.begin, first), depth / block_size_, block_size_,
                               [=](int64_t k, int v, Floats w)
                                   HWY_ATTR { hn::Store(w, kFloats, floats + k * kBlockedColumns + v * kWidth); });
    TailOperands tail = first + depth == depth_ ? whole_tail : TailOperands();
    tail.residual = first == 0 ? whole_tail.residual : out;
    multiply_({.rows = rows.size(),
               .columns = columns.size(),
               .words = depth,
               .a = static_cast<const float*>(call.inputs[0]) + rows.begin * depth_ + first,
               .a_stride = depth_,
               .b = {floats, kPanelColumns, kBlockedColumns},
               .out = out,
               .out_stride = columns_,
               .tail = tail});
  }

  Multiply multiply_ = multiply_for(Arithmetic::F32);
  Tail tail_;
  int64_t block_size_;
  int64_t depth_;
  int64_t columns_;
  int64_t rows_;
  int64_t block_words_;
  int64_t pass_depth_;
  int64_t chunks_;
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
  return JUMAR_BEST_VERSION(work, kernel, threads);
}

}  // namespace jumar::hal::cpu
#endif
