#include <algorithm>

#include "runtime/passes/epilogue/epilogue.hpp"
#include "runtime/passes/tune/passes.hpp"

namespace jumar::tuning {
namespace {

/// Whether every window covers at least one element of the input.
bool never_empty(const Pool& pool) {
  for (size_t axis = 0; axis < pool.kernel.size(); ++axis) {
    const int64_t pad = std::max(pool.window.pads_before[axis].upper_bound(), pool.pads_after[axis].upper_bound());
    if (pool.window.dilations[axis] > 1 || pad >= pool.kernel[axis]) return false;
  }
  return true;
}

/// The kernels pool over two axes. A window with more is pooled over all its axes but the first, and then over the
/// first.
Var pool_by_axes(const Pool& pool, Var x, const Shape& result, bool channels_last) {
  if (pool.kernel.size() <= 2) {
    const Type type{x.dtype(), result};
    return channels_last ? add_tuned({ChannelsLastPool{pool}}, {x}, type) : x.builder->add(pool, {x}, type);
  }
  const Window& window = pool.window;
  const Pool front{pool.kind,
                   {pool.kernel[0], 1},
                   {{window.strides[0], 1}, {window.dilations[0], 1}, {window.pads_before[0], 0}},
                   {pool.pads_after[0], 0}};
  auto rest_of = [](auto list) {
    list.erase(list.begin());
    return list;
  };
  const Pool back{pool.kind,
                  rest_of(pool.kernel),
                  {rest_of(window.strides), rest_of(window.dilations), rest_of(window.pads_before)},
                  rest_of(pool.pads_after)};
  const int first = channels_last ? 1 : 2;  // the first spatial axis
  const auto others = static_cast<int>(back.kernel.size());
  auto joined = [](Shape shape, int from, int count) {
    shape[from] = product(std::span(shape).subspan(from, count));
    shape.erase(shape.begin() + from + 1, shape.begin() + from + count);
    return shape;
  };
  Shape between = result;
  between[first] = x.dim(first);
  x = pool_by_axes(back, ops::reshape(x, joined(x.shape(), first - 1, 2)), joined(between, first - 1, 2),
                   channels_last);
  x = pool_by_axes(front, ops::reshape(x, joined(between, first + 1, others)), joined(result, first + 1, others),
                   channels_last);
  return ops::reshape(x, result);
}

}  // namespace

Var lower_pool(const Pool& pool, Var x, const Shape& result, bool channels_last) {
  auto pooled = [&](Var y) { return pool_by_axes(pool, y, result, channels_last); };
  if (pool.kind == Pool::Kind::Max && channels_last) {
    if (is_byte(x.dtype())) return pooled(x);
    // Dequantising with a positive scale keeps the order of the bytes, so it can follow the maximum.
    const std::optional<DequantizedBytes> source = as_dequantized(x);
    if (source && source->levels.scale > 0 && never_empty(pool)) {
      const Var bytes = pooled(source->bytes);
      return ops::dequantize(bytes, ops::scalar_like(x, source->levels.scale),
                             ops::scalar_like(bytes, source->levels.zero), DType::F32);
    }
  }
  return computes_in_f32(x.dtype()) ? ops::cast(pooled(ops::cast(x, DType::F32)), x.dtype()) : Var();
}

}  // namespace jumar::tuning
