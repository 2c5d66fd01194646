#include "hal/cpu/plain/block_product.hpp"

#include <algorithm>

#include "hal/cpu/plain/elements.hpp"
#include "hal/cpu/tile/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/plain/block_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "hal/cpu/tuned/dispatch.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Two vectors of sums for each row stay in registers.
template <class T>
void multiply_block(const ProductBlock& block) {
  constexpr int64_t kRows = ProductBlock::kMaxRows;
  const hn::ScalableTag<T> d;
  const int64_t lanes = hn::Lanes(d);
  const T* rows[kRows];
  for (int64_t i = 0; i < kRows; ++i)
    rows[i] = static_cast<const T*>(block.a) + std::min(i, block.rows - 1) * block.depth;

  for (int64_t column = 0; column < block.columns; column += 2 * lanes) {
    const int64_t left = std::min(lanes, block.columns - column);
    const int64_t right = std::min(lanes, block.columns - column - left);
    hn::Vec<decltype(d)> sums[kRows][2];
    for (auto& pair : sums) pair[0] = pair[1] = hn::Zero(d);
    const T* b = static_cast<const T*>(block.b) + column;
    for (int64_t k = 0; k < block.depth; ++k, b += block.b_stride) {
      const auto first = hn::LoadN(d, b, left);
      const auto second = hn::LoadN(d, b + left, right);
      HWY_UNROLL(6)
      for (int64_t i = 0; i < kRows; ++i) {
        const auto factor = hn::Set(d, rows[i][k]);
        sums[i][0] = hn::MulAdd(factor, first, sums[i][0]);
        sums[i][1] = hn::MulAdd(factor, second, sums[i][1]);
      }
    }
    HWY_UNROLL(6)
    for (int64_t i = 0; i < kRows; ++i) {
      if (i >= block.rows) continue;
      T* c = static_cast<T*>(block.c) + i * block.c_stride + column;
      hn::StoreN(sums[i][0], d, c, left);
      hn::StoreN(sums[i][1], d, c + left, right);
    }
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
