#include "hal/cpu/host/stencils.hpp"

#include <algorithm>
#include <limits>

namespace jumar::hal::cpu {

/// Takes `kCount` planes in one pass over the taps. A stencil without taps gives 0.
template <int kCount, class T, class Combine>
void Stencils::fold_planes(const T* image, int64_t image_step, T* out, int64_t out_step, T identity,
                           Combine combine) const {
  size_t i = 0;
  for (const size_t end : ends_) {
    std::array<T, kCount> totals;
    totals.fill(i == end ? 0 : identity);
    for (; i < end; ++i) {
      const auto weight = static_cast<T>(taps_[i].weight);
      const T* pixel = image + taps_[i].offset;
#pragma GCC unroll 8
      for (int k = 0; k < kCount; ++k) totals[k] = combine(totals[k], weight * pixel[k * image_step]);
    }
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) out[k * out_step] = totals[k];
    ++out;
  }
}

void Stencils::apply(const Planes& from, const Planes& to, int64_t count, Fold fold) const {
  static constexpr int kAtOnce = 8;
  with_real_type(from.tensor.dtype(), [&]<class T>(T) {
    const auto fold_all = [&](T identity, auto combine) {
      const T* image = data_of<T>(from.tensor) + from.start;
      T* out = data_of<T>(to.tensor) + to.start;
      int64_t plane = 0;
      for (; plane + kAtOnce <= count; plane += kAtOnce) {
        fold_planes<kAtOnce>(image + plane * from.step, from.step, out + plane * to.step, to.step, identity, combine);
      }
      for (; plane < count; ++plane) {
        fold_planes<1>(image + plane * from.step, from.step, out + plane * to.step, to.step, identity, combine);
      }
    };
    if (fold == Fold::Largest) {
      fold_all(-std::numeric_limits<T>::infinity(), [](T a, T b) { return std::max(a, b); });
    } else {
      fold_all(0, std::plus<>());
    }
  });
}

template <int kCount, class T>
void Stencils::sum_channels(const T* image, int64_t pixel_step, T* out, int64_t out_step) const {
  size_t i = 0;
  for (const size_t end : ends_) {
    std::array<T, kCount> totals{};
    for (; i < end; ++i) {
      const auto weight = static_cast<T>(taps_[i].weight);
      const T* pixel = image + taps_[i].offset * pixel_step;
#pragma GCC unroll 32
      for (int k = 0; k < kCount; ++k) totals[k] += weight * pixel[k];
    }
    std::ranges::copy(totals, out);
    out += out_step;
  }
}

void Stencils::apply_to_channels(const Planes& from, const Planes& to, int64_t count) const {
  static constexpr int kMany = 32;
  static constexpr int kFew = 4;
  with_real_type(from.tensor.dtype(), [&]<class T>(T) {
    const T* image = data_of<T>(from.tensor) + from.start;
    T* out = data_of<T>(to.tensor) + to.start;
    int64_t done = 0;
    for (; done + kMany <= count; done += kMany) sum_channels<kMany>(image + done, from.step, out + done, to.step);
    for (; done + kFew <= count; done += kFew) sum_channels<kFew>(image + done, from.step, out + done, to.step);
    for (; done < count; ++done) sum_channels<1>(image + done, from.step, out + done, to.step);
  });
}

void for_blocks(const Operands& io, int64_t items, int64_t positions, int64_t channels, const BlockBody& body) {
  static constexpr int64_t kBlock = 512;
  const int64_t blocks = (positions + kBlock - 1) / kBlock;
  io.for_ranges(items * blocks, 8.0 * std::min(kBlock, positions) * (channels + 8), [&](int64_t begin, int64_t end) {
    Stencils stencils(std::min(kBlock, positions));
    for (int64_t block = begin; block < end; ++block) {
      io.poll();
      const int64_t first = block % blocks * kBlock;
      stencils.clear();
      body(block / blocks, first, std::min(positions, first + kBlock), stencils);
    }
  });
}

}  // namespace jumar::hal::cpu
