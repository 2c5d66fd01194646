#include <limits>

#include "runtime/ir/outline.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Operators that choose elements by their values, so that the data decides their outputs' shapes.

namespace jumar::frontend {
namespace {

/// True for each number but zero, and for each string but the empty one.
Var as_flags(Var x) {
  if (x.dtype() != DType::String) return ops::cast(x, DType::Bool);
  const Var empty_string = x.builder->constant(Tensor(DType::String, {}));
  return ops::unary(UnaryOp::Not, equal(x, empty_string));
}

Var non_zero(Context& node) {
  const Var x = node.input(0);
  return host_call(node, "NonZero", {as_flags(x)}, outlined(DType::I64, {x.rank(), kOpenSize}));
}

/// The input and its axis. Without the attribute, they are the flattened input and 0.
std::pair<Var, int64_t> input_along_axis(Context& node) {
  const Var x = node.input(0);
  if (node.has("axis")) return {x, ops::normalize_axis(node.integer("axis"), x.rank())};
  return {ops::reshape(x, {x.type().elements()}), 0};
}

Type open_along(Var x, int64_t axis) {
  Shape outline = x.shape();
  outline[axis] = kOpenSize;
  return outlined(x.dtype(), std::move(outline));
}

Var compress(Context& node) {
  const auto [x, axis] = input_along_axis(node);
  const Var condition = with_rank(with_dtype(node.input(1), DType::Bool, "the condition"), 1, "the condition");
  return host_call(node, "Compress", {x, condition}, open_along(x, axis), {{"axis", axis}});
}

std::vector<Var> unique(Context& node) {
  const auto [x, axis] = input_along_axis(node);
  const Type per_value = outlined(DType::I64, {kOpenSize});
  return ops::host_call(node.builder(), "Unique", {{"axis", axis}, {"sorted", node.integer("sorted", 1)}}, {x},
                        {open_along(x, axis), per_value, {DType::I64, {x.dim(axis)}}, per_value});
}

Var non_max_suppression(Context& node) {
  const Var scores = with_rank(ops::cast(node.input(1), DType::F32), 3, "the scores");
  const Var boxes = with_shape(ops::cast(node.input(0), DType::F32), {scores.dim(0), scores.dim(2), 4}, "the boxes");
  auto setting = [&](size_t index, DType dtype, double fallback) {
    const Var given = node.optional_input(index);
    return given ? ops::reshape(ops::cast(given, dtype), {}) : ops::scalar(node.builder(), dtype, fallback);
  };
  const Var boxes_per_class = setting(2, DType::I64, 0);
  const Var overlap_threshold = setting(3, DType::F32, 0);
  const Var score_threshold = setting(4, DType::F32, -std::numeric_limits<double>::infinity());
  return host_call(node, "NonMaxSuppression", {boxes, scores, boxes_per_class, overlap_threshold, score_threshold},
                   outlined(DType::I64, {kOpenSize, 3}), {{"center_point_box", node.integer("center_point_box", 0)}});
}

}  // namespace

void add_selections(Registry& registry) {
  registry.add("NonZero", 9, non_zero);
  registry.add("Compress", 9, compress);
  registry.add("Unique", 11, unique);
  registry.add("NonMaxSuppression", 10, non_max_suppression);
}

}  // namespace jumar::frontend
