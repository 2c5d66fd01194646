#pragma once

#include <array>
#include <functional>

#include "hal/cpu/reference/elements.hpp"
#include "hal/cpu/reference/operands.hpp"

// What the operators that read images at fractional places share. Each works out the pixels and weights of a block of
// outputs once, and then applies them to every channel.

namespace jumar::hal::cpu {

/// A pixel, and its weight in an output.
struct Tap {
  int64_t offset;
  double weight;
};

/// The pixels along one axis that a place reads. Cubic interpolation reads the most, which is four.
struct AxisTaps {
  std::array<Tap, 4> taps;
  int count = 0;

  void add(int64_t index, double weight) { taps[count++] = {index, weight}; }
  const Tap* begin() const { return taps.data(); }
  const Tap* end() const { return taps.data() + count; }
};

/// Planes of a tensor: where the first one starts, and how far apart they are, in elements.
struct Planes {
  const Tensor& tensor;
  int64_t start;
  int64_t step;
};

/// A stencil is the list of taps that make up one output. This holds the stencils of consecutive outputs.
class Stencils {
 public:
  enum class Fold : uint8_t { Sum, Largest };

  /// Makes room for `count` stencils of the commonest size, that of bilinear interpolation.
  explicit Stencils(size_t count) {
    taps_.reserve(4 * count);
    ends_.reserve(count);
  }

  void clear() {
    taps_.clear();
    ends_.clear();
  }
  /// Adds a tap to the stencil that is being built.
  void add(Tap tap) { taps_.push_back(tap); }
  /// Adds every combination of one tap from each axis, of an image of `sizes`. `outer` is the tap of any axes before.
  void add(std::span<const AxisTaps> axes, std::span<const int64_t> sizes, Tap outer) {
    const auto combined = [](Tap front, int64_t size, Tap tap) {
      return Tap{front.offset * size + tap.offset, front.weight * tap.weight};
    };
    for (const Tap& tap : axes[0]) {
      const Tap front = combined(outer, sizes[0], tap);
      if (axes.size() == 1) {
        add(front);
      } else if (axes.size() == 2) {  // the commonest case, spelt out to save a call for each row
        for (const Tap& last : axes[1]) add(combined(front, sizes[1], last));
      } else {
        add(axes.subspan(1), sizes.subspan(1), front);
      }
    }
  }
  /// Ends the stencil that is being built, and starts the next.
  void close() { ends_.push_back(taps_.size()); }

  /// For `count` planes, folds the weighted pixels of each stencil in `from` into one output in `to`.
  void apply(const Planes& from, const Planes& to, int64_t count, Fold fold = Fold::Sum) const;
  /// Sums in the same way, for an image with its `count` channels last. The steps are between pixels and between
  /// outputs.
  void apply_to_channels(const Planes& from, const Planes& to, int64_t count) const;

 private:
  template <int kCount, class T, class Combine>
  void fold_planes(const T* image, int64_t image_step, T* out, int64_t out_step, T identity, Combine combine) const;
  template <int kCount, class T>
  void sum_channels(const T* image, int64_t pixel_step, T* out, int64_t out_step) const;

  std::vector<Tap> taps_;
  std::vector<size_t> ends_;  // of each stencil's taps
};

/// An element of an F32 or F64 tensor.
inline double real_at(const Tensor& x, int64_t index) {
  return x.dtype() == DType::F32 ? data_of<float>(x)[index] : data_of<double>(x)[index];
}

/// Gets empty stencils to fill and apply, for the output positions from `first` up to `end` of one item.
using BlockBody = std::function<void(int64_t item, int64_t first, int64_t end, Stencils& stencils)>;

/// Cuts the `positions` of each item into blocks, and calls `body` on them in parallel. `channels` tells their cost.
void for_blocks(const Operands& io, int64_t items, int64_t positions, int64_t channels, const BlockBody& body);

}  // namespace jumar::hal::cpu
