#include <algorithm>

#include "messages/values/fail.hpp"
#include "messages/values/numeric.hpp"
#include "messages/values/polynomial.hpp"
#include "runtime/ir/operands.hpp"

// Constants, broadcasting, elementwise primitives and reductions.

namespace jumar::ops {
namespace {

constexpr int64_t kMaxUniformElements = 4096;

std::string describe(Var x) { return x.type().describe(x.builder->symbols().names()); }

Var integer_tensor(Builder& builder, std::vector<Size> values, const Shape& shape) {
  if (!std::ranges::all_of(values, &Size::is_constant))
    return builder.add(Sizes{std::move(values)}, {}, {DType::I64, shape});
  return builder.constant(Tensor::of(evaluate(shape), evaluate(values)));
}

bool is_number(DType dtype) { return is_float(dtype) || is_integer(dtype) || dtype == DType::Bool; }

bool needs_float(UnaryOp op) {
  constexpr UnaryOp kAnyType[] = {UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Sign, UnaryOp::Relu, UnaryOp::Not};
  return std::ranges::count(kAnyType, op) == 0;
}

}  // namespace

std::string hinted(const Symbols& symbols, const Shape& shape) { return to_string(shape_of(symbols.hint(shape))); }

Var widened(Var x) {
  if (!is_float(x.dtype())) return cast(x, DType::F64);
  return bits_of(x.dtype()) < 32 ? cast(x, DType::F32) : x;
}

void expect_tensor(Var x) {
  if (x.type().kind != ValueKind::Tensor) fail(ErrorCode::InvalidModel, "expected a tensor, got a {}", describe(x));
  JUMAR_ASSERT(x.type().sized);
}

void expect_number(Var x) {
  expect_tensor(x);
  if (!is_number(x.dtype())) fail(ErrorCode::InvalidModel, "expected real numbers, got {}", describe(x));
}

void expect_number_type(DType dtype) {
  if (!is_number(dtype)) fail(ErrorCode::InvalidModel, "expected a type of real numbers, got {}", name_of(dtype));
}

void expect_same_type(Var a, Var b) {
  expect_tensor(a);
  expect_tensor(b);
  if (a.dtype() != b.dtype()) fail(ErrorCode::InvalidModel, "{} and {} differ in type", describe(a), describe(b));
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(ErrorCode::InvalidModel, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Var scalar(Builder& builder, DType dtype, double value) {
  Tensor tensor = Tensor::zeros(dtype, {});
  if (value != 0 || is_float(dtype)) store_number(dtype, tensor.data(), 0, value);
  return builder.constant(std::move(tensor));
}

Var scalar_like(Var like, double value) {
  const DType dtype = like.dtype();
  return scalar(*like.builder, dtype, value);
}

Var full(Builder& builder, DType dtype, const Shape& shape, double value) {
  return broadcast_to(scalar(builder, dtype, value), shape);
}

Var sizes(Builder& builder, std::vector<Size> values) {
  const Shape shape = {static_cast<int64_t>(values.size())};
  return integer_tensor(builder, std::move(values), shape);
}

Var size_scalar(Builder& builder, const Size& value, DType dtype) {
  return cast(integer_tensor(builder, {value}, {}), dtype);
}

Var iota(Builder& builder, DType dtype, const Shape& shape, int64_t axis) {
  return builder.add(Iota{normalize_axis(axis, static_cast<int>(shape.size()))}, {}, {dtype, shape});
}

std::optional<double> uniform_value(Var x) {
  const DType dtype = x.dtype();
  while (x.made_by<View>() || x.made_by<Reshape>()) x = x.operand(0);
  if (!x.constant() || x.dtype() != dtype || !is_number(dtype)) return {};
  const int64_t count = element_count(x.constant()->shape());
  if (count == 0 || count > kMaxUniformElements) return {};
  const Tensor tensor = x.constant()->tensor();
  for (int64_t i = 1; i < count; ++i) {
    if (tensor.number_at(i) != tensor.number_at(0) || tensor.integer_at(i) != tensor.integer_at(0)) return {};
  }
  return tensor.number_at(0);
}

Shape broadcast_shapes(Symbols& symbols, const Shape& a, const Shape& b) {
  const bool a_is_longer = a.size() >= b.size();
  Shape result = a_is_longer ? a : b;
  const Shape& shorter = a_is_longer ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Size& size = result[result.size() - shorter.size() + i];
    const Size& other = shorter[i];
    if (other == size || other == 1) continue;
    // The hints choose which question to ask, so that no guard records a needless "these differ".
    if (size == 1) {
      size = other;
    } else if (symbols.hint(size) == symbols.hint(other)) {
      symbols.equal(size, other);
      if (weight_of(other) < weight_of(size)) size = other;
    } else if (symbols.hint(size) == 1) {
      symbols.pin(size);
      size = other;
    } else if (!symbols.equal(other, 1)) {
      fail(ErrorCode::InvalidModel, "the shapes {} and {} do not broadcast", hinted(symbols, a), hinted(symbols, b));
    }
  }
  return result;
}

Var conform(Var x, const Shape& shape) {
  expect_tensor(x);
  if (x.shape() == shape) return x;
  Symbols& symbols = x.builder->symbols();
  Shape conformed(shape.size(), 1);
  bool fits = x.shape().size() <= shape.size();
  for (int axis = 0; fits && axis < x.rank(); ++axis) {
    const size_t position = shape.size() - x.rank() + axis;
    const Size& size = x.shape()[axis];
    if (size == 1) continue;
    if (symbols.hint(size) == symbols.hint(shape[position])) conformed[position] = shape[position];
    fits = symbols.equal(size, conformed[position]);
  }
  if (!fits)
    fail(ErrorCode::InvalidModel, "{} does not broadcast to {}", hinted(symbols, x.shape()), hinted(symbols, shape));
  return reshape(x, std::move(conformed));
}

Var with_size(Var x, int axis, const Size& size, std::string_view what) {
  Symbols& symbols = x.builder->symbols();
  if (!symbols.equal(x.dim(axis), size)) {
    fail(ErrorCode::InvalidModel, "{} of shape {} should have size {} along axis {}", what, hinted(symbols, x.shape()),
         symbols.hint(size), axis);
  }
  Shape shape = x.shape();
  shape[normalize_axis(axis, x.rank())] = size;
  return reshape(x, std::move(shape));
}

Var unary(UnaryOp op, Var x) {
  expect_number(x);
  const bool gives_bool = op == UnaryOp::IsNaN || op == UnaryOp::IsInf;
  if (op == UnaryOp::Not && is_float(x.dtype())) fail(ErrorCode::InvalidModel, "Not is not defined on {}", describe(x));
  if (needs_float(op) && !is_float(x.dtype())) {
    const Var result = unary(op, cast(x, DType::F64));
    return gives_bool ? result : cast(result, x.dtype());
  }
  return x.builder->add(Unary{op}, {x}, {gives_bool ? DType::Bool : x.dtype(), x.shape()});
}

Var binary(BinaryOp op, Var a, Var b) {
  expect_same_type(a, b);
  Builder& builder = *a.builder;
  const Shape shape = broadcast_shapes(builder.symbols(), a.shape(), b.shape());
  if (a.dtype() == DType::String && op == BinaryOp::Equal) {
    return host_call(builder, "EqualStrings", {}, {broadcast_to(a, shape), broadcast_to(b, shape)},
                     {{DType::Bool, shape}})[0];
  }
  expect_number(a);
  const bool compares = op == BinaryOp::Equal || op == BinaryOp::Less || op == BinaryOp::LessOrEqual;
  const bool needs_integers = op >= BinaryOp::And && !compares;
  if (needs_integers && is_float(a.dtype())) {
    fail(ErrorCode::InvalidModel, "{} is not defined on {}", name_of(Binary{op}), describe(a));
  }
  return builder.add(Binary{op}, {conform(a, shape), conform(b, shape)}, {compares ? DType::Bool : a.dtype(), shape});
}

Var binary(BinaryOp op, Var a, double b) { return binary(op, a, scalar_like(a, b)); }
Var binary(BinaryOp op, double a, Var b) { return binary(op, scalar_like(b, a), b); }

Var select(Var condition, Var if_true, Var if_false) {
  expect_same_type(if_true, if_false);
  if (condition.dtype() != DType::Bool)
    fail(ErrorCode::InvalidModel, "the condition is {}, not bool", describe(condition));
  if (if_true.dtype() == DType::String) {
    return move_strings({if_true, if_false},
                        [&](const auto& indices) { return select(condition, indices[0], indices[1]); });
  }
  Builder& builder = *condition.builder;
  const Shape shape = broadcast_shapes(builder.symbols(), condition.shape(),
                                       broadcast_shapes(builder.symbols(), if_true.shape(), if_false.shape()));
  return builder.add(Select{}, {conform(condition, shape), conform(if_true, shape), conform(if_false, shape)},
                     {if_true.dtype(), shape});
}

Var cast(Var x, DType dtype, Cast mode) {
  expect_tensor(x);
  if (x.dtype() == dtype) return x;
  expect_number(x);
  if (!is_number(dtype)) {
    fail(ErrorCode::InvalidModel, "cannot cast {} to {}", describe(x), name_of(dtype));
  }
  return x.builder->add(mode, {x}, {dtype, x.shape()});
}

Var bitcast(Var x, DType dtype) {
  expect_tensor(x);
  if (bits_of(x.dtype()) != bits_of(dtype) || bits_of(dtype) == 0) {
    fail(ErrorCode::InvalidModel, "{} and {} differ in width", name_of(x.dtype()), name_of(dtype));
  }
  return x.dtype() == dtype ? x : x.builder->add(Reshape{}, {x}, {dtype, x.shape()});
}

Var reduce(ReduceOp op, Var x, const Dims& axes, bool keep_dims) {
  expect_number(x);
  const bool finds_index = op >= ReduceOp::ArgMin;
  JUMAR_ASSERT(!finds_index || axes.size() == 1);
  Reduce reduce{op, {}};
  Dims reduced;
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::none_of(axes, [&](int64_t given) { return normalize_axis(given, x.rank()) == axis; })) continue;
    reduced.push_back(axis);
    if (finds_index || shape[axis] != 1) reduce.axes.push_back(axis);
    shape[axis] = 1;
  }
  for (const int64_t axis : axes) normalize_axis(axis, x.rank());  // throws even if x has rank 0
  const Var result =
      reduce.axes.empty() ? x : x.builder->add(reduce, {x}, {finds_index ? DType::I64 : x.dtype(), shape});
  return keep_dims ? result : squeeze(result, reduced);
}

Var mean(Var x, const Dims& axes, bool keep_dims) {
  expect_number(x);
  DType wide = x.dtype();
  if (bits_of(wide) < 32) wide = is_float(wide) ? DType::F32 : DType::I64;
  Size count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::any_of(axes, [&](int64_t given) { return normalize_axis(given, x.rank()) == axis; }))
      count *= x.dim(axis);
  }
  const Var total = reduce(ReduceOp::Sum, cast(x, wide), axes, keep_dims);
  return cast(count == 1 ? total : total / size_scalar(*x.builder, count, wide), x.dtype());
}

Var cumulative(ReduceOp op, Var x, int64_t axis, bool exclusive, bool reverse) {
  expect_number(x);
  return x.builder->add(Cumulative{op, normalize_axis(axis, x.rank()), exclusive, reverse}, {x}, x.type());
}

std::vector<Var> top_k(Var x, const Size& k, int64_t axis, bool largest) {
  expect_number(x);
  Symbols& symbols = x.builder->symbols();
  if (symbols.less(k, 0) || symbols.less(x.dim(axis), k)) {
    fail(ErrorCode::InvalidModel, "cannot take {} of {} elements", symbols.hint(k), symbols.hint(x.dim(axis)));
  }
  const TopK top{normalize_axis(axis, x.rank()), largest};
  Shape shape = x.shape();
  shape[top.axis] = k;
  return x.builder->add(top, std::span(&x, 1), {{x.dtype(), shape}, {DType::I64, shape}});
}

std::vector<Var> host_call(Builder& builder, std::string name, Attributes attributes, const std::vector<Var>& inputs,
                           std::vector<Type> outputs) {
  return builder.add(HostCall{std::move(name), std::move(attributes)}, inputs, std::move(outputs));
}

}  // namespace jumar::ops
