#include "runtime/onnx/ops/idioms.hpp"

namespace jumar::frontend {

using namespace ops;

Var less(Var a, Var b) { return binary(BinaryOp::Less, a, b); }
Var equal(Var a, Var b) { return binary(BinaryOp::Equal, a, b); }
Var clamp(Var x, double low, double high) { return binary(BinaryOp::Min, binary(BinaryOp::Max, x, low), high); }

Dims axis_range(int first, int end) {
  Dims axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Shape sizes_between(Var x, int first, int end) {
  require(first <= end && end <= x.rank(), "a rank of {} is too low", x.rank());
  return {x.shape().begin() + first, x.shape().begin() + end};
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Var along(Var x, int axis, int rank) {
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = x.type().elements();
  return reshape(x, std::move(shape));
}

Var positions(Builder& builder, const Size& count, int axis, int rank) {
  return along(iota(builder, DType::I64, {count}), axis, rank);
}

Var element_at(Var x, int64_t axis, int64_t index) {
  require(x.builder->symbols().less(index, x.dim(axis)), "axis {} has no element {}", axis, index);
  return squeeze(slice(x, axis, index, 1), {axis});
}

Size divide_evenly(Symbols& symbols, const Size& total, const Size& parts, std::string_view what) {
  if (parts != 0) {
    if (const std::optional<Size> exact = total.divided_exactly(parts)) return *exact;
  }
  require(symbols.less(0, parts) && symbols.equal(floor_mod(total, parts), 0), "{} of {} cannot be divided by {}", what,
          symbols.hint(total), symbols.hint(parts));
  return floor_div(total, parts);
}

Var repeated(Var x, const Shape& counts, Repeat how) {
  View spread{.start = Shape(x.rank())};
  Shape spread_shape;
  Shape shape;
  const auto add_axis = [&](int source, const Size& size) {
    spread.source.push_back(source);
    spread.step.push_back(1);
    spread_shape.push_back(size);
  };
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (counts[axis] != 1 && how == Repeat::Whole) add_axis(-1, counts[axis]);
    if (counts[axis] == 1 || x.dim(axis) != 1) add_axis(axis, x.dim(axis));
    if (counts[axis] != 1 && how == Repeat::EachElement) add_axis(-1, counts[axis]);
    shape.push_back(counts[axis] * x.dim(axis));
  }
  return reshape(view(x, std::move(spread), std::move(spread_shape)), std::move(shape));
}

std::optional<Shape> moved_list(Context& node, std::string_view name, size_t index, int since) {
  if (node.opset() < since) return node.has(name) ? std::optional(shape_of(node.integers(name))) : std::nullopt;
  const Var list = node.optional_input(index);
  return list ? std::optional(node.sizes(list)) : std::nullopt;
}

std::optional<Dims> moved_axes(Context& node, size_t index, int since) {
  const std::optional<Shape> list = moved_list(node, "axes", index, since);
  if (!list) return std::nullopt;
  Dims axes;
  for (const Size& axis : *list) axes.push_back(node.symbols().pin(axis));
  return axes;
}

Var host_call(Context& node, std::string name, const std::vector<Var>& inputs, Type output, Attributes attributes) {
  return ops::host_call(node.builder(), std::move(name), std::move(attributes), inputs, {std::move(output)})[0];
}

Type unsized(DType dtype) { return {.dtype = dtype, .sized = false}; }

Var with_rank(Var x, int rank, std::string_view what) {
  if (x) require(x.rank() == rank, "{} must have rank {}, not {}", what, rank, x.rank());
  return x;
}

Var with_dtype(Var x, DType dtype, std::string_view what) {
  if (x) require(x.dtype() == dtype, "{} must be {}, not {}", what, name_of(dtype), name_of(x.dtype()));
  return x;
}

Var with_shape(Var x, const Shape& shape, std::string_view what) {
  if (!x) return x;
  Symbols& symbols = x.builder->symbols();
  bool fits = x.rank() == shape.size();
  for (int axis = 0; fits && axis < x.rank(); ++axis) fits = symbols.equal(x.dim(axis), shape[axis]);
  if (!fits) {
    fail(ErrorCode::InvalidModel, "{} must have the shape {}, not {}", what, hinted(symbols, shape),
         hinted(symbols, x.shape()));
  }
  return reshape(x, shape);
}

DType working_type(Var x) {
  require(is_float(x.dtype()), "{} must hold floats", x.type().describe());
  return x.dtype() == DType::F64 ? DType::F64 : DType::F32;
}

Var resized(Var x, int64_t axis, const Size& size) {
  Shape after(x.rank());
  after[normalize_axis(axis, x.rank())] = size - x.dim(axis);
  return pad(x, Shape(x.rank()), after, scalar_like(x, 0));
}

Var plus(Var x, Var addend) { return addend ? x + addend : x; }

Var integers(Builder& builder, const Dims& values) {
  return builder.constant(Tensor::of({std::ssize(values)}, values));
}

void refuse_if(bool used, std::string_view what) {
  if (used) fail(ErrorCode::Unsupported, "{} is not supported", what);
}

}  // namespace jumar::frontend
