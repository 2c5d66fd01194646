#include <algorithm>
#include <cmath>

#include "hal/cpu/host/host.hpp"
#include "hal/cpu/host/stencils.hpp"
#include "hal/cpu/reference/window.hpp"

// RoiAlign and MaxRoiPool: each cuts regions of an image into a grid of bins, and pools every bin.

namespace jumar::hal::cpu {
namespace {

/// A region that needs more samples than this lies almost wholly outside any real image.
constexpr double kMaxSamplesPerRegion = 1 << 24;

int64_t checked_image(double index, const Tensor& x) {
  if (!(index >= 0 && index < x.shape()[0])) {
    fail(ErrorCode::InvalidArgument, "a region names image {} of a batch of {}", index, x.shape()[0]);
  }
  return static_cast<int64_t>(index);
}

/// A sample up to one pixel outside the image reads its edge. A sample further out is zero, which still counts towards
/// a maximum.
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
  const auto rounded = [&](double value) { return x.dtype() == DType::F32 ? static_cast<float>(value) : value; };

  for_blocks(io, out.outer, out.inner, 4 * out.length, [&](int64_t r, int64_t first, int64_t last, Stencils& stencils) {
    double start[2];
    double bin[2];      // its size in pixels
    double samples[2];  // in each bin
    for (int axis = 0; axis < 2; ++axis) {
      // A region is (left, top, right, bottom), so its axes are in the opposite order to the image's.
      const auto edge = [&](int i) {
        return rounded(rounded(real_at(regions, r * 4 + i) * scale) - (half_pixel ? 0.5 : 0));
      };
      start[axis] = edge(1 - axis);
      const double extent = rounded(edge(3 - axis) - start[axis]);
      bin[axis] = rounded((half_pixel ? extent : std::max(extent, 1.0)) / bins[axis]);
      samples[axis] = ratio > 0 ? ratio : std::max(std::ceil(bin[axis]), 0.0);
    }
    if (!(std::max(samples[0], 1.0) * std::max(samples[1], 1.0) * out.inner <= kMaxSamplesPerRegion)) {
      fail(ErrorCode::LimitExceeded, "region {} is not finite, or needs over {} samples", r, kMaxSamplesPerRegion);
    }
    const auto taps = [&](int axis, int64_t index, int64_t sample) {
      return region_taps(start[axis] + (index + (sample + 0.5) / samples[axis]) * bin[axis], image[axis]);
    };
    for (int64_t position = first; position < last; ++position) {
      for (int64_t i = 0; i < samples[0]; ++i) {
        io.poll();
        for (int64_t j = 0; j < samples[1]; ++j) {
          const AxisTaps axes[] = {taps(0, position / bins[1], i), taps(1, position % bins[1], j)};
          stencils.add(axes, image, {0, largest ? 1 : 1 / (samples[0] * samples[1])});
        }
      }
      stencils.close();
    }
    const int64_t source = checked_image(images.number_at(r), x) * in.length * in.inner;
    stencils.apply({x, source, in.inner}, {y, r * out.length * out.inner + first, out.inner}, out.length,
                   largest ? Stencils::Fold::Largest : Stencils::Fold::Sum);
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
    // The first pixel of a bin along an axis, and the pixel after its last.
    const auto pixels = [&](int axis, int64_t index) {
      // A region is (image, left, top, right, bottom).
      const auto edge = [&](int i) { return std::round(static_cast<float>(real_at(regions, r * 5 + i)) * scale); };
      const float start = edge(2 - axis);
      const float bin = std::max(edge(4 - axis) - start + 1, 1.0F) / bins[axis];
      const auto clamped = [&](float place) {
        return static_cast<int64_t>(std::fmin(std::fmax(place, 0), image[axis]));
      };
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
    stencils.apply({x, source, in.inner}, {y, r * out.length * out.inner + first, out.inner}, out.length,
                   Stencils::Fold::Largest);
  });
}

}  // namespace

HostKernels region_kernels() { return {{"RoiAlign", roi_align}, {"MaxRoiPool", max_roi_pool}}; }

}  // namespace jumar::hal::cpu
