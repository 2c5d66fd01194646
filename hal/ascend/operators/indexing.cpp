#include <utility>

#include "hal/ascend/operators/lowering.hpp"

// Primitives that read or write where their data says. CANN takes no negative index, and does not promise to notice
// one that is out of range, so indices are made safe first.

namespace jumar::hal::ascend {
namespace {

/// Flags the indices that clamping changed, and returns which of the `safe` ones are negative.
AclTensor check_indices(Lowering& to, const AclTensor& given, const AclTensor& safe) {
  const AclTensor test = to.temporary(DType::Bool, safe.shape);
  const AclTensor bad = to.temporary(DType::Bool, {1});
  to.call("NeTensor", given, safe, test);
  to.call("Any", reshaped(test, {element_count(test.shape)}), Dims{0}, true, bad);
  to.flag_bad_index(bad);
  to.call("LtScalar", safe, scalar(safe, 0), test);
  return test;
}

/// The line of indices `given`, counted from 0 along an axis of `size`. One that is out of range raises the flag.
AclTensor safe_indices(Lowering& to, const AclTensor& given, int64_t size) {
  const AclTensor clamped = to.temporary_like(given);
  const AclTensor shifted = to.temporary_like(given);
  const AclTensor indices = to.temporary_like(given);
  to.call("Clamp", given, integer(-size), integer(size - 1), clamped);
  const AclTensor negative = check_indices(to, given, clamped);
  to.call("Adds", clamped, integer(size), integer(1), shifted);
  to.call("SWhere", negative, shifted, clamped, indices);
  return indices;
}

/// Jumar numbers the modes of interpolation and of padding as CANN does.
void lower_grid_sample(Lowering& to, const Attributes& attributes) {
  AclTensor x = to.in(0);
  const AclTensor grid = to.in(1);
  AclTensor y = to.out();
  const size_t axes = x.shape.size() - 2;
  const int64_t mode = std::get<int64_t>(attributes.at("mode"));
  const bool cubic = mode == 2;
  to.require(axes == 2 || (axes == 3 && !cubic), "it but over two axes, or three without cubic interpolation");
  to.require(x.dtype == grid.dtype && !is_empty(x), "it on an empty image, or with a grid of another type");
  if (axes == 3) {
    for (AclTensor* tensor : {&x, &y}) tensor->format = Format::NCDHW;
  }
  to.call(axes == 2 ? "GridSampler2D" : "GridSampler3D", x, grid, mode,
          std::get<int64_t>(attributes.at("padding_mode")), std::get<int64_t>(attributes.at("align_corners")) != 0, y);
}

}  // namespace

void wrap_index(Lowering& to, const AclTensor& given, const AclTensor& size, const AclTensor& y) {
  const AclTensor bound = to.temporary(y.dtype, size.shape);
  const AclTensor spare = to.temporary(y.dtype, y.shape);
  const AclTensor safe = to.temporary(y.dtype, y.shape);
  to.call("Neg", size, bound);
  to.call("Maximum", given, bound, spare);
  to.call("Adds", size, scalar(y, -1), scalar(y, 1), bound);
  to.call("Minimum", spare, bound, safe);
  const AclTensor negative = check_indices(to, given, safe);
  to.call("Add", safe, size, scalar(y, 1), spare);
  to.call("SWhere", negative, spare, safe, y);
}

void lower(Lowering& to, const Gather& gather) {
  const AclTensor data = to.in(0);
  if (!to.require(!is_empty(data), "it from an empty tensor")) return;
  const int64_t count = element_count(to.in(1).shape);
  const AclTensor indices = safe_indices(to, reshaped(to.in(1), {count}), data.shape[gather.axis]);
  Dims shape = data.shape;
  shape[gather.axis] = count;
  to.call("GatherV2", data, int64_t{gather.axis}, indices, reshaped(to.out(), shape));
}

/// aclnnIndexCopy keeps no order among equal indices. ONNX forbids those unless the updates are reduced.
void lower(Lowering& to, const Scatter& scatter) {
  const AclTensor data = to.in(0);
  const AclTensor updates = to.in(2);
  const AclTensor y = to.out();
  const bool adds = scatter.combine == Combine::Add;
  to.require(scatter.combine == Combine::Replace || (adds && data.dtype != DType::Bool), "it with this reduction");
  if (is_empty(updates)) return to.call("InplaceCopy", y, data);
  const AclTensor rows = safe_indices(to, to.in(1), data.shape[0]);
  if (adds) return to.call("IndexAdd", data, int64_t{0}, rows, updates, scalar(data, 1), y);
  // The copy does nothing where the planner lets the result overwrite the data.
  to.call("InplaceCopy", y, data);
  to.call("InplaceIndexCopy", y, int64_t{0}, rows, updates);
}

void lower(Lowering& to, const HostCall& call) {
  if (to.require(call.name == "GridSample" && !call.custom, "it")) lower_grid_sample(to, call.attributes);
}

}  // namespace jumar::hal::ascend
