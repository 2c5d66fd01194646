#include <algorithm>

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Operators that read or change a shape, and move no element.

namespace jumar::frontend {
namespace {

using namespace ops;

Var identity(Context& node) { return node.any_input(0); }

Var shape_operator(Context& node) {
  const Var x = node.input(0);
  const auto position = [&](const char* name, int64_t fallback) {
    const int64_t value = node.integer(name, fallback);
    return static_cast<int>(std::clamp<int64_t>(value < 0 ? value + x.rank() : value, 0, x.rank()));
  };
  const int start = position("start", 0);
  return sizes(node.builder(), sizes_between(x, start, std::max(start, position("end", x.rank()))));
}

Var size_operator(Context& node) { return size_scalar(node.builder(), node.input(0).type().elements()); }

/// The size at `open` that makes `shape` hold as many elements as `x`.
Size remaining_size(Var x, Shape shape, size_t open) {
  // Sizes on both sides cancel first, so that an empty batch leaves the answer defined.
  Shape from = x.shape();
  shape[open] = 1;
  for (Size& size : shape) {
    const auto same = std::ranges::find(from, size);
    if (same == from.end()) continue;
    *same = 1;
    size = 1;
  }
  return divide_evenly(x.builder->symbols(), product(from), product(shape), "a size");
}

Var reshape_operator(Context& node) {
  const Var x = node.input(0);
  Symbols& symbols = node.symbols();
  const bool zero_is_a_size = node.flag("allowzero");
  std::optional<Shape> shape = moved_list(node, "shape", 1, 5);
  require(shape.has_value(), "the shape is missing");
  std::optional<size_t> open;
  for (size_t axis = 0; axis < shape->size(); ++axis) {
    Size& size = (*shape)[axis];
    const bool input_has_axis = axis < x.rank();
    if (input_has_axis && size == x.shape()[axis]) continue;
    if (symbols.less_or_equal(zero_is_a_size ? 0 : 1, size)) continue;
    // A 0 copies the input's size, and one -1 takes whatever size remains.
    const int64_t code = symbols.pin(size);
    require((code == 0 && input_has_axis) || (code == -1 && !open), "the shape cannot have {} at axis {}", code, axis);
    if (code == 0) size = x.shape()[axis];
    if (code == -1) open = axis;
  }
  if (open) (*shape)[*open] = remaining_size(x, *shape, *open);
  return reshape(x, std::move(*shape));
}

Var flatten(Context& node) {
  const Var x = node.input(0);
  const int64_t given = node.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : normalize_axis(given, x.rank());
  return reshape(x, {product(sizes_between(x, 0, axis)), product(sizes_between(x, axis, x.rank()))});
}

Var squeeze_operator(Context& node) {
  const Var x = node.input(0);
  const std::optional<Dims> axes = moved_axes(node, 1, 13);
  // An empty attribute is as good as none, but an empty input names no axis.
  if (axes && (!axes->empty() || node.opset() >= 13)) return squeeze(x, *axes);
  Shape shape = x.shape();
  std::erase_if(shape, [&](const Size& size) { return node.symbols().equal(size, 1); });
  return reshape(x, std::move(shape));
}

Var unsqueeze_operator(Context& node) {
  const std::optional<Dims> axes = moved_axes(node, 1, 13);
  require(axes.has_value(), "the axes are missing");
  return unsqueeze(node.input(0), *axes);
}

}  // namespace

void add_shapes(Registry& registry) {
  registry.add("Flatten", 1, flatten);
  registry.add("Identity", 1, identity);
  registry.add("Reshape", 1, reshape_operator);
  registry.add("Shape", 1, shape_operator);
  registry.add("Size", 1, size_operator);
  registry.add("Squeeze", 1, squeeze_operator);
  registry.add("Unsqueeze", 1, unsqueeze_operator);
}

}  // namespace jumar::frontend
