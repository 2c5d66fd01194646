#include <leptonica/allheaders.h>

#include <algorithm>
#include <cmath>

#include "hal/cpu/host/host.hpp"
#include "hal/cpu/reference/window.hpp"

namespace jumar::hal::cpu {
namespace {

WindowRuns runs_of(const Kernel& kernel, const Dims& image, const Dims& positions) {
  const Window window{attribute_of<Dims>(kernel, "strides"), attribute_of<Dims>(kernel, "dilations"),
                      shape_of(attribute_of<Dims>(kernel, "pads"))};
  return {image, positions, attribute_of<Dims>(kernel, "kernel_shape"), window};
}

/// The column-major index of the element that has this row-major index.
int64_t column_major_index(int64_t index, const Dims& shape) {
  int64_t result = 0;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    result = result * shape[axis] + index % shape[axis];
    index /= shape[axis];
  }
  return result;
}

/// (x) -> the flat index in x of each window's first maximum, or -1 for a window that holds only padding.
KernelBody max_pool_indices(const Kernel& kernel) {
  const Dims image = spatial_dims(evaluate(kernel.inputs[0].shape));
  return [image, runs = runs_of(kernel, image, spatial_dims(evaluate(kernel.outputs[0].shape)))](const Operands& io) {
    const Tensor x = converted(io.input(0), real_type_for(io.input_type(0).dtype));
    const Tensor y = io.output(0);
    const bool column_major = io.integer("storage_order");
    const AxisSplit in(x.shape(), 1);
    const AxisSplit out(y.shape(), 1);
    io.for_ranges(in.outer * in.length, 4.0 * in.inner, [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        const std::span best = y.values<int64_t>().subspan(plane * out.inner, out.inner);
        std::ranges::fill(best, -1);
        with_real_type(x.dtype(), [&]<class T>(T) {
          const T* values = data_of<T>(x) + plane * in.inner;
          runs.for_each([&](int64_t, int64_t position, int64_t element, int64_t count) {
            io.poll();
            for (int64_t& index : best.subspan(position, count)) {
              if (index < 0 || values[element] > values[index] || std::isnan(values[element])) index = element;
              element += runs.step();
            }
          });
        });
        for (int64_t& index : best) {
          if (index >= 0) index = plane * in.inner + (column_major ? column_major_index(index, image) : index);
        }
      }
    });
  };
}

template <class T>
void add_run(const T* __restrict from, T* __restrict to, int64_t step, int64_t count) {
  constexpr int kVector = 4;  // the compiler vectorises only loops of a known length
  int64_t i = 0;
  for (; step == 1 && i + kVector <= count; i += kVector) {
    for (int k = 0; k < kVector; ++k) to[i + k] += from[i + k];
  }
  for (; i < count; ++i) to[i * step] += from[i];
}

/// (columns[N, C * taps, positions...]) -> [N, C, ...], where each column is added to the pixels of its window.
KernelBody columns_to_image(const Kernel& kernel) {
  const Dims positions = spatial_dims(evaluate(kernel.inputs[0].shape));
  return [length = element_count(positions),
          runs = runs_of(kernel, spatial_dims(evaluate(kernel.outputs[0].shape)), positions)](const Operands& io) {
    const DType dtype = ring_type_for(io.output_type(0).dtype);
    const Tensor columns = converted(io.input(0), dtype);
    const Tensor y = io.staging(0, dtype);
    const AxisSplit out(y.shape(), 1);
    const int64_t per_plane = columns.size() / (out.outer * out.length);
    io.for_ranges(out.outer * out.length, per_plane, [&](int64_t begin, int64_t end) {
      with_ring_type(dtype, [&]<class T>(T) {
        for (int64_t plane = begin; plane < end; ++plane) {
          const T* source = data_of<T>(columns) + plane * per_plane;
          T* image = data_of<T>(y) + plane * out.inner;
          std::fill_n(image, out.inner, T{});
          runs.for_each([&](int64_t tap, int64_t position, int64_t element, int64_t count) {
            io.poll();
            add_run(source + tap * length + position, image + element, runs.step(), count);
          });
        }
      });
    });
    io.set_output(0, y);
  };
}

/// (bytes) -> [height, width, channels], or an empty image where they cannot be decoded, as ONNX asks.
void decode_image(const Operands& io) {
  using Picture = std::unique_ptr<PIX, decltype([](PIX* picture) { pixDestroy(&picture); })>;
  [[maybe_unused]] static const int quiet = setMsgSeverity(L_SEVERITY_NONE);
  const Tensor bytes = io.input(0);
  const auto& format = io.attribute<std::string>("pixel_format");
  const Picture stored(pixReadMem(data_of<uint8_t>(bytes), bytes.size()));
  const Picture picture(pixConvertTo32(stored.get()));
  const int64_t height = picture ? pixGetHeight(picture.get()) : 0;
  const int64_t width = picture ? pixGetWidth(picture.get()) : 0;
  const bool gray = format == "Grayscale";
  const bool blue_first = format == "BGR";

  const Tensor result = result_tensor(DType::U8, {height, width, gray ? 1 : 3});
  uint8_t* out = data_of<uint8_t>(result);
  for (const uint32_t pixel : std::span(picture ? pixGetData(picture.get()) : nullptr, height * width)) {
    const uint8_t red = pixel >> L_RED_SHIFT;
    const uint8_t green = pixel >> L_GREEN_SHIFT;
    const uint8_t blue = pixel >> L_BLUE_SHIFT;
    if (gray) {
      *out++ = (red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16;  // ITU-R BT.601 luma, in fixed point
    } else {
      *out++ = blue_first ? blue : red;
      *out++ = green;
      *out++ = blue_first ? red : blue;
    }
  }
  io.set_output(0, result);
}

}  // namespace

HostKernels image_kernels() {
  return {{.name = "MaxPoolIndices", .prepare = max_pool_indices},
          {.name = "Col2Im", .prepare = columns_to_image},
          {"ImageDecoder", decode_image}};
}

}  // namespace jumar::hal::cpu
