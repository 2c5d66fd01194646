#include <cmath>
#include <limits>

#include "hal/cpu/range.hpp"
#include "hal/cpu/reference/elements.hpp"
#include "hal/cpu/reference/plain.hpp"
#include "hal/cpu/reference/window.hpp"

namespace jumar::hal::cpu {
namespace {

/// What each position's sum is divided by.
std::vector<double> divisors_of(const Pool& pool, const Dims& image, const Dims& positions) {
  std::vector<double> divisors = {1};
  for (size_t axis = 0; axis < image.size(); ++axis) {
    const bool with_pads = pool.kind == Pool::Kind::MeanWithPads;
    const int64_t pad = pool.window.pads_before[axis].value();
    const int64_t size = image[axis] + (with_pads ? pad + pool.pads_after[axis].value() : 0);
    std::vector<double> wider;
    for (const double outer : divisors) {
      for (int64_t position = 0; position < positions[axis]; ++position) {
        const int64_t start = position * pool.window.strides[axis] - (with_pads ? 0 : pad);
        const auto [first, end] = places_inside(pool.kernel[axis], pool.window.dilations[axis], start, size);
        wider.push_back(outer * (end - first));
      }
    }
    divisors = std::move(wider);
  }
  return divisors;
}

/// The maximum of no elements.
double lowest_of(DType dtype) {
  if (is_float(dtype)) return -std::numeric_limits<double>::infinity();
  return is_signed(dtype) ? -std::ldexp(1.0, bits_of(dtype) - 1) : 0;
}

template <class T>
void max_plane(const Operands& io, const WindowRuns& runs, const T* image, T* __restrict result) {
  runs.for_each([&](int64_t, int64_t position, int64_t element, int64_t count) {
    io.poll();
    for (int64_t i = 0; i < count; ++i) {
      const T value = image[element + i * runs.step()];
      result[position + i] = std::isnan(value) ? value : std::max(result[position + i], value);
    }
  });
}

template <class T>
void mean_plane(const Operands& io, const WindowRuns& runs, const T* image, T* __restrict result,
                const std::vector<double>& divisors) {
  runs.for_each([&](int64_t, int64_t position, int64_t element, int64_t count) {
    io.poll();
    for (int64_t i = 0; i < count; ++i) result[position + i] += image[element + i * runs.step()];
  });
  for (size_t i = 0; i < divisors.size(); ++i) result[i] /= static_cast<T>(std::max(divisors[i], 1.0));
}

}  // namespace

KernelBody plain_pool(const Pool& pool, const Kernel& kernel) {
  const Dims image = spatial_dims(evaluate(kernel.inputs[0].shape));
  const Dims positions = spatial_dims(evaluate(kernel.outputs[0].shape));
  const bool is_max = pool.kind == Pool::Kind::Max;
  return [is_max, taps = element_count(pool.kernel), runs = WindowRuns(image, positions, pool.kernel, pool.window),
          divisors = is_max ? std::vector<double>() : divisors_of(pool, image, positions)](const Operands& io) {
    const DType dtype = io.output_type(0).dtype;
    const Tensor x = converted(io.input(0), real_type_for(dtype));
    const Tensor y = io.staging(0, x.dtype());
    const AxisSplit in(x.shape(), 1);
    const AxisSplit out(y.shape(), 1);
    with_real_type(dtype, [&]<class T>(T) {
      io.for_ranges(out.outer * out.length, static_cast<double>(taps) * out.inner, [&](int64_t begin, int64_t end) {
        for (int64_t plane = begin; plane < end; ++plane) {
          const T* source = data_of<T>(x) + plane * in.inner;
          T* result = data_of<T>(y) + plane * out.inner;
          std::fill_n(result, out.inner, static_cast<T>(is_max ? lowest_of(dtype) : 0));
          if (is_max) {
            max_plane(io, runs, source, result);
          } else {
            mean_plane(io, runs, source, result, divisors);
          }
        }
      });
    });
    io.set_output(0, y);
  };
}

}  // namespace jumar::hal::cpu
