#include <algorithm>
#include <cmath>

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Operators whose elements follow from their positions.

namespace jumar::frontend {
namespace {

using namespace ops;

Var constant_of_shape(Context& node) {
  const Var value = node.builder().constant(node.has("value") ? node.tensor("value") : Tensor::zeros(DType::F32, {}));
  return broadcast_to(reshape(value, {}), node.sizes(node.input(0)));
}

/// `x` as an integer, if it is sure to be a whole number. Exporters often cast a size to a float.
Var as_integer(Var x) {
  if (is_integer(x.dtype())) return x;
  if (x.made_by<Cast>() && bits_of(x.dtype()) >= 32) return as_integer(x.operand(0));
  if (x.made_by<Reshape>() && x.operand(0).dtype() == x.dtype()) return as_integer(x.operand(0));
  const std::optional<double> value = uniform_value(x);
  return value && *value == std::trunc(*value) && std::abs(*value) < 0x1p53 ? cast(x, DType::I64) : Var();
}

Size range_length(Context& node, Var start, Var limit, Var delta) {
  if (as_integer(start) && as_integer(limit) && as_integer(delta)) {
    const int64_t step = node.symbols().pin(node.size(as_integer(delta)));
    require(step != 0, "the delta is 0");
    const Size distance = node.size(as_integer(limit)) - node.size(as_integer(start));
    const Size length = step > 0 ? ceil_div(distance, step) : ceil_div(-distance, -Size(step));
    return node.symbols().less(length, 0) ? 0 : length;
  }
  const auto number = [&](Var x) { return node.contents(x).number_at(0); };
  const double length = std::ceil((number(limit) - number(start)) / number(delta));
  require(number(delta) != 0 && length < 0x1p62, "the range has no end");
  return static_cast<int64_t>(std::max(length, 0.0));
}

Var range(Context& node) {
  const Var start = reshape(node.input(0), {});
  const Var delta = reshape(node.input(2), {});
  const Size length = range_length(node, node.input(0), reshape(node.input(1), {}), node.input(2));
  const DType stash = node.dtype("stash_type", DType::F32);
  const DType dtype = is_float(start.dtype()) && bits_of(start.dtype()) < 32 ? stash : start.dtype();
  Var values = iota(node.builder(), dtype, {length});
  if (uniform_value(delta) != 1.0) values = values * cast(delta, dtype);
  if (uniform_value(start) != 0.0) values = values + cast(start, dtype);
  return cast(values, start.dtype());
}

/// Each element's column less its row.
Var diagonals(Var matrices) {
  Builder& builder = *matrices.builder;
  return positions(builder, matrices.dim(-1), 1, 2) - positions(builder, matrices.dim(-2), 0, 2);
}

Var eye_like(Context& node) {
  const Var x = node.input(0);
  require(x.rank() == 2, "the input needs rank 2");
  return cast(equal(diagonals(x), size_scalar(node.builder(), node.integer("k", 0))), node.dtype("dtype", x.dtype()));
}

Var trilu(Context& node) {
  const Var x = node.input(0);
  const Var given = node.optional_input(1);
  const Var k = given ? reshape(given, {}) : size_scalar(node.builder(), 0);
  // Each row's column on the diagonal is worked out once. Any k past the last column acts alike, and would overflow.
  const Var columns = positions(node.builder(), x.dim(-1), 1, 2);
  const Var bounded_k = binary(BinaryOp::Min, k, size_scalar(node.builder(), x.dim(-1)));
  const Var on_diagonal = positions(node.builder(), x.dim(-2), 0, 2) + bounded_k;
  const Var dropped = node.flag("upper", true) ? less(columns, on_diagonal) : less(on_diagonal, columns);
  return select(dropped, node.builder().constant(Tensor::zeros(x.dtype(), {})), x);
}

Var one_hot(Context& node) {
  const Var values = reshape(node.input(2), {2});
  const int rank = node.input(0).rank() + 1;
  const int axis = normalize_axis(node.integer("axis", -1), rank);
  const Var given_depth = as_integer(node.input(1));
  const Size depth = given_depth ? node.size(given_depth) : node.contents(reshape(node.input(1), {})).integer_at(0);
  require(node.symbols().less(0, depth), "the depth must be positive");
  Var indices = unsqueeze(cast(node.input(0), DType::I64), {axis});
  if (node.opset() >= 11) {
    indices = select(binary(BinaryOp::Less, indices, 0.0), indices + size_scalar(node.builder(), depth), indices);
  }
  const Var hot = equal(indices, positions(node.builder(), depth, axis, rank));
  return select(hot, element_at(values, 0, 1), element_at(values, 0, 0));
}

/// ONNX's own function body fails for a batch of 1.
Var affine_grid(Context& node) {
  Builder& builder = node.builder();
  const Shape size = node.sizes(node.input(1));
  const int axes = static_cast<int>(size.size()) - 2;
  require(axes == 2 || axes == 3, "the size needs 4 or 5 values");
  const Var theta = widened(with_shape(node.input(0), {size[0], axes, axes + 1}, "theta"));
  const auto column = [&](int index) {
    return reshape(element_at(theta, 2, index), joined(joined({size[0]}, Shape(axes, 1)), {axes}));
  };
  Var grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Size& length = size[axis + 2];
    const Size span = node.flag("align_corners") ? max(length - 1, 1) : length;
    const Var steps = iota(builder, theta.dtype(), {length}) * 2.0 - size_scalar(builder, length - 1, theta.dtype());
    const Var coordinate = steps / size_scalar(builder, span, theta.dtype());
    grid = grid + column(axes - 1 - axis) * along(coordinate, axis + 1, axes + 2);
  }
  return cast(grid, node.input(0).dtype());
}

}  // namespace

void add_generators(Registry& registry) {
  registry.add("AffineGrid", 20, affine_grid);
  registry.add("ConstantOfShape", 9, constant_of_shape);
  registry.add("EyeLike", 9, eye_like);
  registry.add("OneHot", 9, one_hot);
  registry.add("Range", 11, range);
  registry.add("Trilu", 14, trilu);
}

}  // namespace jumar::frontend
