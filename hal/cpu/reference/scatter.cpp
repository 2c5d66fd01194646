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

constexpr int64_t kElementsBetweenPolls = 1 << 16;
/// Threads share out the rows of the result. Each part reads all indices, so there is one for so many bytes of a row.
constexpr int64_t kRowBytesPerPart = 256;

/// Calls `update(element of the output, element of the updates, count)` for each index. The updates of one row come in
/// the order of their indices.
template <class Update>
void for_each_update(const Operands& io, const Tensor& indices, const Tensor& result, const Update& update) {
  const int64_t rows = result.shape()[0];
  const int64_t width = result.shape()[1];
  const std::span<const int64_t> chosen = indices.values<int64_t>();
  const int64_t count = std::ssize(chosen);
  const int64_t block = std::max<int64_t>(kElementsBetweenPolls / width, 1);
  const auto update_rows = [&](int64_t first_row, int64_t end_row) {
    for (int64_t first = 0; first < count; first += block) {
      io.poll();
      const int64_t end = std::min(first + block, count);
      for (int64_t i = first; i < end; ++i) {
        const int64_t row = chosen[i] < 0 ? chosen[i] + rows : chosen[i];
        if (row >= first_row && row < end_row) {
          update(row * width, i * width, width);
        } else if (row < 0 || row >= rows) {
          fail(ErrorCode::InvalidArgument, "index {} is out of range for a size of {}", chosen[i], rows);
        }
      }
    }
  };
  // Narrower elements could share a byte with another thread's row.
  const int64_t row_bytes = width * (bits_of(result.dtype()) / 8);
  const int64_t parts = std::min(rows, row_bytes / kRowBytesPerPart);
  if (parts < 2) return update_rows(0, rows);
  io.for_ranges(parts, 0.1 * static_cast<double>(count * row_bytes) / static_cast<double>(parts),
                [&](int64_t begin, int64_t end) { update_rows(rows * begin / parts, rows * end / parts); });
}

template <class T, Combine kCombine>
void scatter_with(const Operands& io, const Tensor& indices, const Tensor& updates, const Tensor& result) {
  T* out = data_of<T>(result);
  const T* in = data_of<T>(updates);
  if (result.shape()[1] == 1) {
    return for_each_update(io, indices, result, [out, in](int64_t to, int64_t from, int64_t /*count*/) {
      out[to] = combined(kCombine, out[to], in[from]);
    });
  }
  for_each_update(io, indices, result, [out, in](int64_t to, int64_t from, int64_t count) {
    for (int64_t i = 0; i < count; ++i) out[to + i] = combined(kCombine, out[to + i], in[from + i]);
  });
}

template <class T>
void scatter_as(const Operands& io, Combine combine, const Tensor& indices, const Tensor& updates,
                const Tensor& result) {
  switch (combine) {
    case Combine::Replace: return scatter_with<T, Combine::Replace>(io, indices, updates, result);
    case Combine::Add: return scatter_with<T, Combine::Add>(io, indices, updates, result);
    case Combine::Mul: return scatter_with<T, Combine::Mul>(io, indices, updates, result);
    case Combine::Min: return scatter_with<T, Combine::Min>(io, indices, updates, result);
    case Combine::Max: return scatter_with<T, Combine::Max>(io, indices, updates, result);
  }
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
    if (combine == Combine::Replace && !(single && (result.dtype() == DType::F32 || result.dtype() == DType::I64))) {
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
