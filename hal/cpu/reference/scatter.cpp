#include <cstring>

#include "hal/cpu/reference/elements.hpp"
#include "hal/cpu/reference/plain.hpp"
#include "messages/values/numeric.hpp"

namespace jumar::hal::cpu {
namespace {

/// NaN propagates, and integers wrap.
template <class T>
T combined(Combine combine, T a, T b) {
  using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (combine) {
    case Combine::Add: return static_cast<T>(static_cast<Ring>(a) + static_cast<Ring>(b));
    case Combine::Mul: return static_cast<T>(static_cast<Ring>(a) * static_cast<Ring>(b));
    case Combine::Min: return a < b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
    case Combine::Max: return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
    case Combine::Replace: break;
  }
  return b;
}

/// Calls `update(element of the output, element of the updates, count)` in the order of the indices.
template <class Update>
void for_each_update(const Operands& io, const Tensor& indices, const Tensor& result, const Update& update) {
  const int64_t rows = result.shape()[0];
  const int64_t width = result.shape()[1];
  int64_t from = 0;
  for (const int64_t index : indices.values<int64_t>()) {
    io.poll();
    if (index < -rows || index >= rows) {
      fail(ErrorCode::InvalidArgument, "index {} is out of range for a size of {}", index, rows);
    }
    const int64_t first = (index < 0 ? index + rows : index) * width;
    update(first, from, width);
    from += width;
  }
}

template <class T>
void scatter_as(const Operands& io, Combine combine, const Tensor& indices, const Tensor& updates,
                const Tensor& result) {
  T* out = data_of<T>(result);
  const T* in = data_of<T>(updates);
  for_each_update(io, indices, result, [&](int64_t to, int64_t from, int64_t count) {
    for (int64_t i = 0; i < count; ++i) out[to + i] = combined(combine, out[to + i], in[from + i]);
  });
}

void combine_element(Combine combine, const Tensor& result, int64_t to, const Tensor& updates, int64_t from) {
  const DType dtype = result.dtype();
  if (is_float(dtype)) {
    store_number(dtype, result.data(), to, combined(combine, result.number_at(to), updates.number_at(from)));
  } else if (dtype == DType::U64) {
    store_integer(dtype, result.data(), to,
                  combined<uint64_t>(combine, result.integer_at(to), updates.integer_at(from)));
  } else {
    store_integer(dtype, result.data(), to, combined(combine, result.integer_at(to), updates.integer_at(from)));
  }
}

void copy_in_parallel(const Operands& io, const Tensor& from, const Tensor& to) {
  io.for_ranges(static_cast<int64_t>(to.byte_size()), 0.1,
                [&](int64_t begin, int64_t end) { std::memcpy(to.data() + begin, from.data() + begin, end - begin); });
}

}  // namespace

KernelBody plain_scatter(const Scatter& scatter) {
  return [combine = scatter.combine](const Operands& io) {
    const Tensor data = io.input(0);
    const Tensor indices = converted(io.input(1), DType::I64);
    const Tensor updates = io.input(2);
    const Tensor result = io.output(0);
    if (result.data() != data.data()) copy_in_parallel(io, data, result);

    const bool single = result.shape()[1] == 1;
    if (combine == Combine::Replace && !(single && result.dtype() == DType::F32)) {
      for_each_update(io, indices, result, [&](int64_t to, int64_t from, int64_t count) {
        copy_elements(updates, from, result, to, count);
      });
    } else if (result.dtype() == DType::F32) {
      scatter_as<float>(io, combine, indices, updates, result);
    } else if (result.dtype() == DType::I64) {
      scatter_as<int64_t>(io, combine, indices, updates, result);
    } else {
      for_each_update(io, indices, result, [&](int64_t to, int64_t from, int64_t count) {
        for (int64_t i = 0; i < count; ++i) combine_element(combine, result, to + i, updates, from + i);
      });
    }
  };
}

}  // namespace jumar::hal::cpu
