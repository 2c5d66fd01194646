#include "hal/cpu/reference/block_product.hpp"
#include "hal/cpu/reference/elements.hpp"
#include "hal/cpu/reference/plain.hpp"
#include "hal/cpu/reference/window.hpp"

namespace jumar::hal::cpu {
namespace {

/// The width of a block of b, which stays in the cache while all rows of a are multiplied by it.
constexpr int64_t kBlockBits = 2048;
constexpr int64_t kBlockRows = ProductBlock::kMaxRows;

/// Input `index` in `dtype`, less its zero point if it has one. A zero point has one element, or one for each index of
/// `axis`.
Tensor centered_input(const Operands& io, size_t index, DType dtype, int axis) {
  Tensor x = converted(io.input(index), dtype);
  if (io.input_count() <= 2 || x.size() == 0) return x;
  const Tensor zero_point = converted(io.input(index + 2), dtype);
  const AxisSplit split(x.shape(), axis);
  int32_t* values = x.values<int32_t>().data();
  for (int64_t row = 0; row < split.outer * split.length; ++row) {
    const int32_t zero = data_of<int32_t>(zero_point)[row % split.length % zero_point.size()];
    for (int64_t i = 0; i < split.inner; ++i) *values++ -= zero;
  }
  return x;
}

/// Which of `operand`'s matrices the product's matrix `batch` reads.
int64_t broadcast_batch(int64_t batch, const Dims& product, const Dims& operand) {
  int64_t index = 0;
  int64_t stride = 1;
  for (int axis = static_cast<int>(operand.size()) - 3; axis >= 0; --axis) {
    if (operand[axis] != 1) index += batch % product[axis] * stride;
    batch /= product[axis];
    stride *= operand[axis];
  }
  return index;
}

void multiply(const Operands& io, BlockProduct product, const Tensor& a, const Tensor& b, const Tensor& c) {
  auto at = [bytes = bits_of(c.dtype()) / 8](const Tensor& x, int64_t index) { return x.data() + index * bytes; };
  const int64_t height = a.shape()[a.rank() - 2];
  const int64_t depth = a.shape().back();
  const int64_t width = b.shape().back();
  const int64_t block_columns = kBlockBits / bits_of(c.dtype());
  const int64_t down = (height + kBlockRows - 1) / kBlockRows;
  const int64_t across = (width + block_columns - 1) / block_columns;
  const double cost = 0.25 * depth * std::min(width, block_columns);
  io.for_ranges(c.size() / (height * width) * across * down, cost, [&](int64_t begin, int64_t end) {
    // Rows of b that lie far apart compete for the same cache sets, so a panel that is read many times is copied.
    const bool packs = down > 2 && across > 1;
    const Tensor panel(c.dtype(), {packs ? depth : 0, block_columns});
    for (int64_t block = begin; block < end; ++block) {
      const int64_t batch = block / (across * down);
      const int64_t row = block % down * kBlockRows;
      const int64_t column = block / down % across * block_columns;
      const int64_t columns = std::min(block_columns, width - column);
      const int64_t first = broadcast_batch(batch, c.shape(), b.shape()) * depth * width + column;
      if (packs && (block == begin || row == 0)) {
        for (int64_t k = 0; k < depth; ++k) copy_elements(b, first + k * width, panel, k * block_columns, columns);
      }
      product({at(a, (broadcast_batch(batch, c.shape(), a.shape()) * height + row) * depth),
               packs ? panel.data() : at(b, first), at(c, (batch * height + row) * width + column),
               std::min(kBlockRows, height - row), depth, columns, packs ? block_columns : width, width});
    }
  });
}

template <class T>
void add_scaled(T* __restrict to, int64_t to_step, const T* from, int64_t from_step, int64_t count, T factor) {
  if (to_step == 1 && from_step == 1) {
    for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] += factor * from[i * from_step];
  }
}

template <class T>
void convolve(const Operands& io, const Conv& conv, const WindowRuns& runs, const Tensor& x, const Tensor& w,
              const Tensor& y) {
  const AxisSplit in(x.shape(), 1);
  const AxisSplit out(y.shape(), 1);
  const int64_t taps = AxisSplit(w.shape(), 1).inner;
  const int64_t group_inputs = in.length / conv.groups;
  const int64_t group_outputs = out.length / conv.groups;
  const double cost = static_cast<double>(group_inputs) * taps * out.inner;
  io.for_ranges(out.outer * out.length, cost, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t feature = plane % out.length;
      T* target = data_of<T>(y) + plane * out.inner;
      std::fill_n(target, out.inner, T{});
      for (int64_t i = 0; i < group_inputs; ++i) {
        const int64_t channel = feature / group_outputs * group_inputs + i;
        const T* source = data_of<T>(x) + (plane / out.length * in.length + channel) * in.inner;
        const int64_t filter =
            conv.transposed ? channel * group_outputs + feature % group_outputs : feature * group_inputs + i;
        const T* weights = data_of<T>(w) + filter * taps;
        runs.for_each([&](int64_t tap, int64_t position, int64_t element, int64_t count) {
          io.poll();
          if (conv.transposed) {
            add_scaled(target + element, runs.step(), source + position, 1, count, weights[tap]);
          } else {
            add_scaled(target + position, 1, source + element, runs.step(), count, weights[tap]);
          }
        });
      }
    }
  });
}

}  // namespace

KernelBody plain_matmul(const Kernel& kernel) {
  const DType dtype = ring_type_for(kernel.outputs[0].dtype);
  return [dtype, product = block_product_for(dtype)](const Operands& io) {
    const Tensor a = centered_input(io, 0, dtype, 0);
    const Tensor b = centered_input(io, 1, dtype, io.input(1).rank() - 1);
    const Tensor c = io.staging(0, dtype);
    multiply(io, product, a, b, c);
    io.set_output(0, c);
  };
}

KernelBody plain_conv(const Conv& conv, const Kernel& kernel) {
  const Dims in = spatial_dims(evaluate(kernel.inputs[0].shape));
  const Dims out = spatial_dims(evaluate(kernel.outputs[0].shape));
  WindowRuns runs(conv.transposed ? out : in, conv.transposed ? in : out,
                  spatial_dims(evaluate(kernel.inputs[1].shape)), conv.window);
  return [conv, runs = std::move(runs)](const Operands& io) {
    const DType dtype = ring_type_for(io.output_type(0).dtype);
    const Tensor x = centered_input(io, 0, dtype, 0);
    const Tensor w = centered_input(io, 1, dtype, conv.transposed ? 1 : 0);
    const Tensor y = io.staging(0, dtype);
    with_ring_type(dtype, [&]<class T>(T) { convolve<T>(io, conv, runs, x, w, y); });
    io.set_output(0, y);
  };
}

}  // namespace jumar::hal::cpu
