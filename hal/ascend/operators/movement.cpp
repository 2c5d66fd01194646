#include <cstdlib>

#include "hal/ascend/operators/lowering.hpp"

// Primitives that only move elements. Each is a copy between strided views.

namespace jumar::hal::ascend {

void lower(Lowering& to, const Reshape& /*reshape*/) {
  const AclTensor y = to.out();
  const Dims bytes = {static_cast<int64_t>(byte_count(y.dtype, element_count(y.shape)))};
  to.call("InplaceCopy", dense(y.operand, DType::U8, bytes), dense(0, DType::U8, bytes));
}

/// A copy from a strided view. CANN has no negative strides, so a backward axis is read forward and flipped.
void lower(Lowering& to, const View& view) {
  const AclTensor whole = to.in(0);
  const AclTensor y = to.out();
  AclTensor from = window_of(whole, evaluate(view.start), y.shape);
  from.strides.assign(y.shape.size(), 1);
  Dims flipped;
  for (size_t axis = 0; axis < y.shape.size(); ++axis) {
    if (view.source[axis] < 0 || view.step[axis] == 0) from.shape[axis] = 1;
    if (from.shape[axis] == 1) continue;
    const int64_t stride = view.step[axis] * whole.strides[view.source[axis]];
    from.strides[axis] = std::abs(stride);
    if (stride > 0) continue;
    from.offset += (from.shape[axis] - 1) * stride;
    flipped.push_back(static_cast<int64_t>(axis));
  }
  if (flipped.empty()) return to.call("InplaceCopy", y, from);
  const AclTensor mirror = from.shape == y.shape ? y : to.temporary(y.dtype, from.shape);
  to.call("Flip", from, flipped, mirror);
  if (mirror.operand != y.operand) to.call("InplaceCopy", y, mirror);
}

/// The fill value is a tensor on the device, so aclnnConstantPadNd does not fit.
void lower(Lowering& to, const Pad& pad) {
  to.call("InplaceCopy", to.out(), reshaped(to.in(1), {1}));
  if (!is_empty(to.in(0))) to.call("InplaceCopy", window_of(to.out(), evaluate(pad.before), to.in(0).shape), to.in(0));
}

void lower(Lowering& to, const Concat& concat) {
  std::vector<AclTensor> parts;
  for (int i = 0; i < static_cast<int>(to.inputs()); ++i) {
    if (!is_empty(to.in(i))) parts.push_back(to.in(i));
  }
  to.call("Cat", parts, int64_t{concat.axis}, to.out());
}

}  // namespace jumar::hal::ascend
