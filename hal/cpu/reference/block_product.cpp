#include "hal/cpu/reference/block_product.hpp"

#include <algorithm>

#include "hal/cpu/reference/elements.hpp"
#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/reference/block_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "hal/cpu/simd/dispatch.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kVectors = HWY_REGISTERS >= 32 ? 4 : 2;

/// The sums of `count` columns from `first` stay in registers. Those are kWhole if they fill all vectors.
template <class T, int kRows, bool kWhole>
void multiply_strip(const ProductBlock& block, int64_t first, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  auto lanes = [&](int v) { return std::clamp<int64_t>(count - v * kLanes, 0, kLanes); };
  const T* rows[kRows];
  hn::Vec<decltype(d)> sums[kRows][kVectors];
  HWY_UNROLL(6) for (int64_t i = 0; i < kRows; ++i) {
    rows[i] = static_cast<const T*>(block.a) + std::min(i, block.rows - 1) * block.depth;
    HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::Zero(d);
  }
  const T* b = static_cast<const T*>(block.b) + first;
  for (int64_t k = 0; k < block.depth; ++k, b += block.b_stride) {
    hn::Vec<decltype(d)> parts[kVectors];
    HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) {
      parts[v] = kWhole ? hn::LoadU(d, b + v * kLanes) : hn::LoadN(d, b + v * kLanes, lanes(v));
    }
    HWY_UNROLL(6) for (int64_t i = 0; i < kRows; ++i) {
      const auto factor = hn::Set(d, rows[i][k]);
      HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(factor, parts[v], sums[i][v]);
    }
  }
  HWY_UNROLL(6) for (int64_t i = 0; i < kRows; ++i) {
    if (i >= block.rows) continue;
    T* c = static_cast<T*>(block.c) + i * block.c_stride + first;
    HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) hn::StoreN(sums[i][v], d, c + v * kLanes, lanes(v));
  }
}

template <class T, int kRows>
void multiply_strips(const ProductBlock& block) {
  constexpr int64_t kStrip = kVectors * hn::MaxLanes(hn::ScalableTag<T>());
  int64_t first = 0;
  for (; first + kStrip <= block.columns; first += kStrip) multiply_strip<T, kRows, true>(block, first, kStrip);
  if (first < block.columns) multiply_strip<T, kRows, false>(block, first, block.columns - first);
}

/// `b` is one dense column, so vectors lie along the depth.
template <class T>
void multiply_by_column(const ProductBlock& block) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const T* b = static_cast<const T*>(block.b);
  for (int64_t row = 0; row < block.rows; ++row) {
    const T* a = static_cast<const T*>(block.a) + row * block.depth;
    auto sums = hn::Zero(d);
    int64_t k = 0;
    for (; k + kLanes <= block.depth; k += kLanes) sums = hn::MulAdd(hn::LoadU(d, a + k), hn::LoadU(d, b + k), sums);
    sums = hn::MulAdd(hn::LoadN(d, a + k, block.depth - k), hn::LoadN(d, b + k, block.depth - k), sums);
    static_cast<T*>(block.c)[row * block.c_stride] = hn::ReduceSum(d, sums);
  }
}

template <class T>
void multiply_block(const ProductBlock& block) {
  if (block.b_stride == 1) {
    multiply_by_column<T>(block);
  } else if (block.rows == 1) {
    multiply_strips<T, 1>(block);
  } else {
    multiply_strips<T, ProductBlock::kMaxRows>(block);
  }
}

}  // namespace

BlockProduct exported(DType dtype) {
  BlockProduct product = nullptr;
  with_ring_type(dtype, [&]<class T>(T) { product = multiply_block<T>; });
  return product;
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

BlockProduct block_product_for(DType dtype) { return JUMAR_BEST_VERSION(dtype); }

}  // namespace jumar::hal::cpu
#endif
