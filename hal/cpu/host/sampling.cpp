#include <array>
#include <cmath>
#include <limits>

#include "hal/cpu/host/host.hpp"
#include "hal/cpu/reference/window.hpp"

// Operators that read images at fractional places. Each works out the pixels and weights of a block of outputs once,
// then applies them to every channel.

namespace jumar::hal::cpu {
namespace {

constexpr int64_t kBlock = 512;
/// A region that needs more samples than this lies almost wholly outside any real image.
constexpr double kMaxSamplesPerRegion = 1 << 24;

struct Tap {
  int64_t offset;
  double weight;
};

/// The pixels along one axis that a place reads.
struct AxisTaps {
  std::array<Tap, 4> taps;
  int count = 0;

  void add(int64_t index, double weight) { taps[count++] = {index, weight}; }
  const Tap* begin() const { return taps.data(); }
  const Tap* end() const { return taps.data() + count; }
};

/// For each of several outputs, a list of weighted pixels.
class Stencils {
 public:
  void clear() {
    taps_.clear();
    ends_.clear();
  }
  void add(Tap tap) { taps_.push_back(tap); }
  /// Adds to the open stencil every combination of one tap from each axis.
  void add(std::span<const AxisTaps> axes, std::span<const int64_t> sizes, Tap prefix) {
    const auto longer = [](Tap front, int64_t size, Tap tap) {
      return Tap{front.offset * size + tap.offset, front.weight * tap.weight};
    };
    for (const Tap& tap : axes[0]) {
      const Tap front = longer(prefix, sizes[0], tap);
      if (axes.size() == 2) {
        for (const Tap& last : axes[1]) add(longer(front, sizes[1], last));
      } else {
        axes.size() == 1 ? add(front) : add(axes.subspan(1), sizes.subspan(1), front);
      }
    }
  }
  void close() { ends_.push_back(taps_.size()); }

  /// Writes each stencil's sum, or its largest term, for `planes` consecutive planes of `x` into those of `y`.
  void apply(const Tensor& x, int64_t from, int64_t from_step, const Tensor& y, int64_t to, int64_t to_step,
             int64_t planes, bool largest = false) const {
    with_real_type(x.dtype(), [&]<class T>(T) {
      const auto fold_all = [&](T identity, auto combine) {
        const T* image = data_of<T>(x) + from;
        T* out = data_of<T>(y) + to;
        int64_t plane = 0;
        for (; plane + kPlanes <= planes; plane += kPlanes) {
          fold<kPlanes>(image + plane * from_step, from_step, out + plane * to_step, to_step, identity, combine);
        }
        for (; plane < planes; ++plane) {
          fold<1>(image + plane * from_step, from_step, out + plane * to_step, to_step, identity, combine);
        }
      };
      largest ? fold_all(-std::numeric_limits<T>::infinity(), [](T a, T b) { return std::max(a, b); })
              : fold_all(0, std::plus<>());
    });
  }

 private:
  /// Planes that share one pass over the taps.
  static constexpr int kPlanes = 8;

  template <int kCount, class T, class Combine>
  void fold(const T* image, int64_t image_step, T* out, int64_t out_step, T identity, Combine combine) const {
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

  std::vector<Tap> taps_;
  std::vector<size_t> ends_;
};

enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

struct Sampler {
  Interpolation interpolation = Interpolation::Linear;
  Padding padding = Padding::Zeros;
  bool align_corners = false;

  /// `place` is in pixels. One that is not finite reads nothing, but for infinity at a border.
  AxisTaps taps(double place, int64_t size) const {
    AxisTaps result;
    const double margin = align_corners ? 0 : 0.5;
    if (interpolation == Interpolation::Nearest) place = std::nearbyint(place);
    if (place < -margin || place > size - 1 + margin) place = padded(place, size);
    if (size == 0 || !(place > -2 && place < size + 1)) return result;

    const int64_t whole = static_cast<int64_t>(place) - (place < static_cast<int64_t>(place));  // std::floor is a call
    const double t = place - whole;
    auto add = [&](int64_t index, double weight) {
      if (index < 0 || index >= size) index = static_cast<int64_t>(padded(index, size));
      if (index >= 0 && index < size) result.add(index, weight);
    };
    if (interpolation == Interpolation::Nearest) {
      add(whole, 1);
    } else if (interpolation == Interpolation::Linear) {
      add(whole, 1 - t);
      add(whole + 1, t);
    } else {
      for (int i = -1; i <= 2; ++i) add(whole + i, cubic_weight(std::abs(t - i)));
    }
    return result;
  }

 private:
  double padded(double place, int64_t size) const {
    if (padding == Padding::Zeros) return place;
    if (padding == Padding::Border) return std::max(0.0, std::min(place, size - 1.0));
    const double low = align_corners ? 0 : -0.5;
    const double range = size - 1 - 2 * low;
    return range <= 0 ? 0 : low + std::abs(std::remainder(place - low, 2 * range));
  }

  static double cubic_weight(double distance) {
    constexpr double kA = -0.75;
    if (distance <= 1) return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
    return ((kA * distance - 5 * kA) * distance + 8 * kA) * distance - 4 * kA;
  }
};

double real_at(const Tensor& x, int64_t index) {
  return x.dtype() == DType::F32 ? data_of<float>(x)[index] : data_of<double>(x)[index];
}

/// Calls `body(item, first, last, stencils)` for blocks of the `positions` of each item, with empty stencils.
void for_blocks(const Operands& io, int64_t items, int64_t positions, int64_t channels,
                const std::function<void(int64_t, int64_t, int64_t, Stencils&)>& body) {
  const int64_t blocks = (positions + kBlock - 1) / kBlock;
  io.for_ranges(items * blocks, 8.0 * std::min(kBlock, positions) * (channels + 8), [&](int64_t begin, int64_t end) {
    Stencils stencils;
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block % blocks * kBlock;
      stencils.clear();
      body(block / blocks, first, std::min(positions, first + kBlock), stencils);
    }
  });
}

/// (x[N, C, ...], grid[N, ..., axes]), both F32 or F64.
void grid_sample(const Operands& io) {
  const Tensor x = io.input(0);
  const Tensor grid = io.input(1);
  const Tensor y = io.output(0);
  const Sampler sampler{static_cast<Interpolation>(io.integer("mode")),
                        static_cast<Padding>(io.integer("padding_mode")), io.integer("align_corners") != 0};
  const Dims image = spatial_dims(x.shape());
  const int64_t rank = std::ssize(image);
  const AxisSplit in(x.shape(), 1);
  const AxisSplit out(y.shape(), 1);
  for_blocks(io, out.outer, out.inner, out.length, [&](int64_t n, int64_t first, int64_t last, Stencils& stencils) {
    std::vector<AxisTaps> axes(rank);
    for (int64_t position = first; position < last; ++position) {
      for (int64_t axis = 0; axis < rank; ++axis) {
        // The grid lists the last axis first.
        const double unit = real_at(grid, (n * out.inner + position + 1) * rank - 1 - axis) + 1;
        double place = sampler.align_corners ? unit / 2 * (image[axis] - 1) : (unit * image[axis] - 1) / 2;
        // Rounding as the grid's own arithmetic would keeps a place that is meant to be halfway there.
        if (grid.dtype() == DType::F32) place = static_cast<float>(place);
        axes[axis] = sampler.taps(place, image[axis]);
      }
      stencils.add(axes, image, {0, 1});
      stencils.close();
    }
    stencils.apply(x, n * in.length * in.inner, in.inner, y, n * out.length * out.inner + first, out.inner, out.length);
  });
}

/// (x[N, C, ...], offset[N, G * taps * axes, ...], mask[N, G * taps, ...]) -> columns[N, C * taps, ...]
void deform_columns(const Operands& io) {
  const Tensor x = io.input(0);
  const Tensor offsets = io.input(1);
  const Tensor mask = io.input_count() > 2 ? io.input(2) : Tensor();
  const Tensor y = io.output(0);
  const auto& kernel = io.attribute<Dims>("kernel_shape");
  const auto& strides = io.attribute<Dims>("strides");
  const auto& dilations = io.attribute<Dims>("dilations");
  const auto& pads = io.attribute<Dims>("pads");
  const int64_t groups = io.integer("offset_group");
  const Dims image = spatial_dims(x.shape());
  const Dims places = spatial_dims(y.shape());
  const int64_t rank = std::ssize(image);
  const int64_t taps = element_count(kernel);
  const int64_t positions = element_count(places);
  const AxisSplit in(x.shape(), 1);
  const int64_t channels = in.length / groups;

  auto sample = [&](int64_t item, int64_t first, int64_t last, Stencils& stencils) {
    std::vector<AxisTaps> axes(rank);
    Dims place(rank);  // of the window
    Dims shift(rank);  // of this tap in it
    for (int64_t axis = rank - 1, tap = item % taps, rest = first; axis >= 0; --axis) {
      place[axis] = rest % places[axis];
      shift[axis] = tap % kernel[axis] * dilations[axis] - pads[axis];
      tap /= kernel[axis];
      rest /= places[axis];
    }
    for (int64_t position = first; position < last; ++position) {
      for (int64_t axis = 0; axis < rank; ++axis) {
        const double offset = real_at(offsets, (item * rank + axis) * positions + position);
        axes[axis] = Sampler().taps(place[axis] * strides[axis] + shift[axis] + offset, image[axis]);
      }
      for (int64_t axis = rank - 1; axis >= 0 && ++place[axis] == places[axis]; --axis) place[axis] = 0;
      stencils.add(axes, image, {0, mask.size() > 0 ? real_at(mask, item * positions + position) : 1});
      stencils.close();
    }
    const int64_t plane = item / taps * channels;
    stencils.apply(x, plane * in.inner, in.inner, y, (plane * taps + item % taps) * positions + first, taps * positions,
                   channels);
  };
  for_blocks(io, in.outer * groups * taps, positions, channels, sample);
}

int64_t checked_image(double index, const Tensor& x) {
  if (!(index >= 0 && index < x.shape()[0])) {
    fail(ErrorCode::InvalidArgument, "a region names image {} of a batch of {}", index, x.shape()[0]);
  }
  return static_cast<int64_t>(index);
}

/// A sample up to one pixel outside reads the edge. One further out is zero, which still counts towards a maximum.
AxisTaps region_taps(double place, int64_t size) {
  AxisTaps result;
  if (size == 0) return result;
  const double inside = place >= -1 && place <= size ? 1 : 0;
  place = inside != 0 ? std::clamp(place, 0.0, size - 1.0) : 0;
  const auto low = static_cast<int64_t>(place);
  result.add(low, inside * (1 - (place - low)));
  result.add(std::min(low + 1, size - 1), inside * (place - low));
  return result;
}

/// (x[N, C, H, W], regions[R, 4], images[R]) -> [R, C, height, width]
void roi_align(const Operands& io) {
  const Tensor x = io.input(0);
  const Tensor regions = io.input(1);
  const Tensor images = io.input(2);
  const Tensor y = io.output(0);
  const Dims image = spatial_dims(x.shape());
  const Dims bins = spatial_dims(y.shape());
  const float scale = io.attribute<float>("spatial_scale");
  const bool half_pixel = io.integer("half_pixel");
  const bool largest = io.integer("largest");
  const int64_t ratio = io.integer("sampling_ratio");
  const AxisSplit in(x.shape(), 1);
  const AxisSplit out(y.shape(), 1);
  // The number of samples in a bin must round as it does in the regions' own type.
  auto rounded = [&](double value) { return x.dtype() == DType::F32 ? static_cast<float>(value) : value; };

  for_blocks(io, out.outer, out.inner, 4 * out.length, [&](int64_t r, int64_t first, int64_t last, Stencils& stencils) {
    double start[2];
    double bin[2];
    double samples[2];
    for (int axis = 0; axis < 2; ++axis) {
      auto edge = [&](int i) { return rounded(rounded(real_at(regions, r * 4 + i) * scale) - (half_pixel ? 0.5 : 0)); };
      start[axis] = edge(1 - axis);
      const double extent = rounded(edge(3 - axis) - start[axis]);
      bin[axis] = rounded((half_pixel ? extent : std::max(extent, 1.0)) / bins[axis]);
      samples[axis] = ratio > 0 ? ratio : std::max(std::ceil(bin[axis]), 0.0);
    }
    if (!(std::max(samples[0], 1.0) * std::max(samples[1], 1.0) * out.inner <= kMaxSamplesPerRegion)) {
      fail(ErrorCode::LimitExceeded, "region {} is not finite, or needs over {} samples", r, kMaxSamplesPerRegion);
    }
    auto taps = [&](int axis, int64_t index, int64_t sample) {
      return region_taps(start[axis] + (index + (sample + 0.5) / samples[axis]) * bin[axis], image[axis]);
    };
    for (int64_t position = first; position < last; ++position) {
      for (int64_t i = 0; i < samples[0]; ++i) {
        for (int64_t j = 0; j < samples[1]; ++j) {
          const AxisTaps axes[] = {taps(0, position / bins[1], i), taps(1, position % bins[1], j)};
          stencils.add(axes, image, {0, largest ? 1 : 1 / (samples[0] * samples[1])});
        }
      }
      stencils.close();
    }
    stencils.apply(x, checked_image(images.number_at(r), x) * in.length * in.inner, in.inner, y,
                   r * out.length * out.inner + first, out.inner, out.length, largest);
  });
}

/// (x[N, C, H, W], regions[R, 5]) -> [R, C, height, width]
void max_roi_pool(const Operands& io) {
  const Tensor x = io.input(0);
  const Tensor regions = io.input(1);
  const Tensor y = io.output(0);
  const Dims image = spatial_dims(x.shape());
  const Dims bins = spatial_dims(y.shape());
  const float scale = io.attribute<float>("spatial_scale");
  const AxisSplit in(x.shape(), 1);
  const AxisSplit out(y.shape(), 1);
  for_blocks(io, out.outer, out.inner, 4 * out.length, [&](int64_t r, int64_t first, int64_t last, Stencils& stencils) {
    auto pixels = [&](int axis, int64_t index) {
      auto edge = [&](int i) { return std::round(static_cast<float>(real_at(regions, r * 5 + i)) * scale); };
      const float start = edge(2 - axis);
      const float bin = std::max(edge(4 - axis) - start + 1, 1.0F) / bins[axis];
      auto clamped = [&](float place) { return static_cast<int64_t>(std::fmin(std::fmax(place, 0), image[axis])); };
      return std::pair(clamped(start + std::floor(index * bin)), clamped(start + std::ceil((index + 1) * bin)));
    };
    const int64_t source = checked_image(real_at(regions, r * 5), x) * in.length * in.inner;
    for (int64_t position = first; position < last; ++position) {
      const auto [top, bottom] = pixels(0, position / bins[1]);
      const auto [left, right] = pixels(1, position % bins[1]);
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column) stencils.add({row * image[1] + column, 1});
      }
      stencils.close();
    }
    stencils.apply(x, source, in.inner, y, r * out.length * out.inner + first, out.inner, out.length, true);
  });
}

}  // namespace

HostKernels sampling_kernels() {
  return {{"GridSample", grid_sample},
          {"DeformColumns", deform_columns},
          {"RoiAlign", roi_align},
          {"MaxRoiPool", max_roi_pool}};
}

}  // namespace jumar::hal::cpu
