#include <limits>
#include <utility>

#include "hal/ascend/operators/lowering.hpp"

// Primitives and composites that work along axes.

namespace jumar::hal::ascend {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// On a 310P, aclnnRmsNorm needs rows of at least this many bytes.
constexpr size_t kShortestRowOn310 = 32;

AclTensor flipped(Lowering& to, const AclTensor& x, int64_t axis) {
  const AclTensor mirror = to.temporary_like(x);
  to.call("Flip", x, Dims{axis}, mirror);
  return mirror;
}

/// CANN's reductions take no empty axis.
void fill_with_identity(Lowering& to, ReduceOp op, const AclTensor& y) {
  const auto fill = [&](double value) { to.call("InplaceFillScalar", y, scalar(y, value)); };
  if (op == ReduceOp::Sum) return fill(0);
  if (op == ReduceOp::Prod) return fill(1);
  if (!to.require(op == ReduceOp::Min || op == ReduceOp::Max, "it over no elements")) return;
  if (y.dtype == DType::Bool) return fill(op == ReduceOp::Min ? 1 : 0);
  to.require(is_float(y.dtype), "it over no integers");
  fill(op == ReduceOp::Min ? kInfinity : -kInfinity);
}

/// The last extreme is the first one of the mirrored axis.
void find_last(Lowering& to, const char* name, const AclTensor& x, int64_t axis, const AclTensor& y) {
  const AclTensor from_end = to.temporary_like(y);
  const AclTensor negated = to.temporary_like(y);
  to.call(name, flipped(to, x, axis), axis, true, from_end);
  to.call("Neg", from_end, negated);
  to.call("Adds", negated, integer(x.shape[axis] - 1), integer(1), y);
}

/// aclnnProdDim takes one axis at a time.
void multiply_along(Lowering& to, AclTensor x, const Dims& axes, const AclTensor& y) {
  for (const int64_t axis : axes) {
    Dims shape = x.shape;
    shape[axis] = 1;
    const AclTensor product = axis == axes.back() ? y : to.temporary(y.dtype, shape);
    to.call("ProdDim", x, axis, true, acl_type(y.dtype), product);
    x = product;
  }
}

/// For many long rows of floats, a 910B sums along the last axis on the cube instead (CheckCubeSupport, in ops-math's
/// math/cumsum/op_api/aclnn_cumsum.cpp). That kernel is not open, and no sample is large enough to check it. As a
/// product it would also spread one infinity over its row. A further axis of size 1 keeps the usual kernel.
void call_running_sum(Lowering& to, const AclTensor& x, int64_t axis, const AclTensor& y) {
  constexpr int64_t kFewestRowsOnCube = 12800;
  constexpr int64_t kShortestRowOnCube = 512;
  const Dims matrix = as_matrix(x).shape;
  const bool is_last_axis = axis + 1 == std::ssize(x.shape);
  if (is_last_axis && matrix[0] >= kFewestRowsOnCube && matrix[1] >= kShortestRowOnCube) {
    const Dims columns = {matrix[0], matrix[1], 1};
    return to.call("Cumsum", reshaped(x, columns), int64_t{1}, acl_type(y.dtype), reshaped(y, columns));
  }
  to.call("Cumsum", x, axis, acl_type(y.dtype), y);
}

}  // namespace

void lower(Lowering& to, const Reduce& reduce) {
  const AclTensor x = to.in(0);
  const AclTensor y = to.out();
  const Dims axes(reduce.axes.begin(), reduce.axes.end());
  if (!to.require(!axes.empty(), "it over no axes")) return;
  if (is_empty(x)) return fill_with_identity(to, reduce.op, y);
  switch (reduce.op) {
    case ReduceOp::Sum: return to.call("ReduceSum", x, axes, true, acl_type(y.dtype), y);
    case ReduceOp::Prod: return multiply_along(to, x, axes, y);
    case ReduceOp::Min: return to.call("Amin", x, axes, true, y);
    case ReduceOp::Max: return to.call("Amax", x, axes, true, y);
    case ReduceOp::ArgMin: return to.call("ArgMin", x, axes[0], true, y);
    case ReduceOp::ArgMax: return to.call("ArgMax", x, axes[0], true, y);
    case ReduceOp::ArgMinLast: return find_last(to, "ArgMin", x, axes[0], y);
    case ReduceOp::ArgMaxLast: return find_last(to, "ArgMax", x, axes[0], y);
  }
}

/// CANN has only the forward, inclusive forms.
void lower(Lowering& to, const Cumulative& running) {
  const int64_t axis = running.axis;
  const bool is_sum = running.op == ReduceOp::Sum;
  AclTensor x = running.reverse ? flipped(to, to.in(0), axis) : to.in(0);
  if (running.exclusive) {
    // Each element moves up by one, and the identity comes first.
    const AclTensor shifted = to.temporary_like(x);
    const int64_t kept = x.shape[axis] - 1;
    to.call("InplaceFillScalar", shifted, scalar(x, is_sum ? 0 : 1));
    if (kept > 0) to.call("InplaceCopy", slice_of(shifted, axis, 1, kept), slice_of(x, axis, 0, kept));
    x = shifted;
  }
  const AclTensor y = running.reverse ? to.temporary_like(x) : to.out();
  if (is_sum) {
    call_running_sum(to, x, axis, y);
  } else {
    to.call("Cumprod", x, integer(axis), acl_type(y.dtype), y);
  }
  if (running.reverse) to.call("Flip", y, Dims{axis}, to.out());
}

/// aclnnTopk does not say where ties go. A stable sort gives them to the lower index, as ONNX asks.
void lower(Lowering& to, const TopK& top) {
  const AclTensor x = to.in(0);
  const int64_t k = to.out().shape[top.axis];
  const bool takes_all = k == x.shape[top.axis];
  const AclTensor values = takes_all ? to.out(0) : to.temporary_like(x);
  const AclTensor indices = takes_all ? to.out(1) : to.temporary(DType::I64, x.shape);
  to.call("Sort", x, true, int64_t{top.axis}, top.largest, values, indices);
  if (takes_all) return;
  to.call("InplaceCopy", to.out(0), slice_of(values, top.axis, 0, k));
  to.call("InplaceCopy", to.out(1), slice_of(indices, top.axis, 0, k));
}

void lower(Lowering& to, const Softmax& softmax) { to.call("Softmax", to.in(0), int64_t{softmax.axis}, to.out()); }

void lower(Lowering& to, const Normalize& normalize) {
  const AclTensor x = to.in(0);
  const AclTensor y = to.out();
  const AclTensor bias = to.inputs() > 2 ? to.in(2) : AclTensor();
  const double epsilon = normalize.epsilon;
  if (normalize.center) {
    return to.call("LayerNorm", x, Dims{x.shape.back()}, to.in(1), bias, epsilon, y, AclTensor(), AclTensor());
  }
  to.require(!to.is_310() || byte_count(x.dtype, x.shape.back()) >= kShortestRowOn310, "it on rows this short");
  Dims rows = x.shape;
  rows.back() = 1;
  const AclTensor scaled = bias.is_given() ? to.temporary_like(y) : y;
  to.call("RmsNorm", x, to.in(1), epsilon, scaled, to.temporary(DType::F32, rows));
  if (bias.is_given()) to.call("Add", scaled, bias, scalar(x, 1), y);
}

}  // namespace jumar::hal::ascend
