#include <cmath>

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Arithmetic, logic, comparisons and casts.

namespace jumar::frontend {
namespace {

using namespace ops;

template <UnaryOp op>
Var unary_operator(Context& node) {
  return unary(op, node.input(0));
}

/// Before opset 7, the second operand may line up with an `axis` of the first, rather than with its end.
Var second_operand(Context& node) {
  const Var b = node.input(1);
  if (node.opset() >= 7) return b;
  const int rank = node.input(0).rank();
  const int64_t axis = node.integer("axis", rank - b.rank());
  if (!node.flag("broadcast") || !node.has("axis") || b.type().elements() == 1) return b;
  const int trailing = rank - normalize_axis(axis, rank) - b.rank();
  require(trailing >= 0, "the second input does not fit at axis {}", axis);
  return reshape(b, joined(b.shape(), Shape(trailing, 1)));
}

template <BinaryOp op>
Var binary_operator(Context& node) {
  return binary(op, node.input(0), second_operand(node));
}

template <BinaryOp op>
Var swapped_operator(Context& node) {
  return binary(op, second_operand(node), node.input(0));
}

Var fold(BinaryOp op, const std::vector<Var>& inputs) {
  Var result = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) result = binary(op, result, inputs[i]);
  return result;
}

template <BinaryOp op>
Var variadic_operator(Context& node) {
  return fold(op, node.inputs());
}

Var mean_operator(Context& node) {
  std::vector<Var> inputs = node.inputs();
  for (Var& input : inputs) input = widened(input);
  return cast(fold(BinaryOp::Add, inputs) / static_cast<double>(inputs.size()), node.input(0).dtype());
}

Var power(Context& node) {
  const Var x = node.input(0);
  const Var y = second_operand(node);
  if (x.dtype() == y.dtype() || (is_integer(x.dtype()) && is_integer(y.dtype()))) {
    return binary(BinaryOp::Pow, x, cast(y, x.dtype()));
  }
  const Var base = widened(x);
  return cast(binary(BinaryOp::Pow, base, cast(y, base.dtype())), x.dtype());
}

Var modulo(Context& node) {
  return binary(node.flag("fmod") ? BinaryOp::Fmod : BinaryOp::Mod, node.input(0), node.input(1));
}

Var bit_shift(Context& node) {
  require(node.has("direction"), "the attribute 'direction' is missing");
  const bool right = node.choice("direction", {"LEFT", "RIGHT"}) == 1;
  return binary(right ? BinaryOp::ShiftRight : BinaryOp::ShiftLeft, node.input(0), node.input(1));
}

Var is_infinite(Context& node) {
  const Var x = node.input(0);
  const bool negative = node.flag("detect_negative", true);
  const bool positive = node.flag("detect_positive", true);
  if (negative && positive) return unary(UnaryOp::IsInf, x);
  if (!negative && !positive) return full(node.builder(), DType::Bool, x.shape(), 0);
  return binary(BinaryOp::Equal, widened(x), positive ? INFINITY : -INFINITY);
}

Var clip(Context& node) {
  Var x = node.input(0);
  const auto bound = [&](const char* name, size_t index, BinaryOp op) {
    if (node.opset() < 11) {
      if (node.has(name)) x = binary(op, x, node.real(name));
    } else if (const Var limit = node.optional_input(index)) {
      x = binary(op, x, reshape(limit, {}));
    }
  };
  bound("min", 1, BinaryOp::Max);
  bound("max", 2, BinaryOp::Min);
  return x;
}

Var where(Context& node) { return select(node.input(0), node.input(1), node.input(2)); }

/// Cast and CastLike, with the attributes that they share.
Var convert(Context& node, DType dtype) {
  static constexpr Rounding kRoundings[] = {Rounding::Up, Rounding::Down, Rounding::Nearest};
  const Var x = node.input(0);
  const Cast mode{node.flag("saturate", true), kRoundings[node.choice("round_mode", {"up", "down", "nearest"})]};
  if ((x.dtype() == DType::String) == (dtype == DType::String)) return cast(x, dtype, mode);
  return host_call(node, "CastString", {x}, {dtype, x.shape()});
}

Var cast_operator(Context& node) {
  if (node.opset() >= 6) return convert(node, node.dtype("to"));
  node.text("to");
  // The first opset names the type; the names stand in the order of their numbers, from 1.
  const int index = node.choice("to", {"FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "STRING", "BOOL",
                                       "FLOAT16", "DOUBLE", "UINT32", "UINT64"});
  return convert(node, static_cast<DType>(index + 1));
}

Var cast_like(Context& node) { return convert(node, node.input(1).dtype()); }
Var bit_cast(Context& node) { return bitcast(node.input(0), node.dtype("to")); }

}  // namespace

void add_elementwise(Registry& registry) {
  using enum UnaryOp;
  using enum BinaryOp;
  registry.add("Abs", 1, unary_operator<Abs>);
  registry.add("Acos", 7, unary_operator<Acos>);
  registry.add("Acosh", 9, unary_operator<Acosh>);
  registry.add("Asin", 7, unary_operator<Asin>);
  registry.add("Asinh", 9, unary_operator<Asinh>);
  registry.add("Atan", 7, unary_operator<Atan>);
  registry.add("Atanh", 9, unary_operator<Atanh>);
  registry.add("BitwiseNot", 18, unary_operator<Not>);
  registry.add("Ceil", 1, unary_operator<Ceil>);
  registry.add("Cos", 7, unary_operator<Cos>);
  registry.add("Cosh", 9, unary_operator<Cosh>);
  registry.add("Erf", 9, unary_operator<Erf>);
  registry.add("Exp", 1, unary_operator<Exp>);
  registry.add("Floor", 1, unary_operator<Floor>);
  registry.add("IsNaN", 9, unary_operator<IsNaN>);
  registry.add("Log", 1, unary_operator<Log>);
  registry.add("Neg", 1, unary_operator<Neg>);
  registry.add("Not", 1, unary_operator<Not>);
  registry.add("Reciprocal", 1, unary_operator<Reciprocal>);
  registry.add("Relu", 1, unary_operator<Relu>);
  registry.add("Round", 11, unary_operator<Round>);
  registry.add("Sigmoid", 1, unary_operator<Sigmoid>);
  registry.add("Sign", 9, unary_operator<Sign>);
  registry.add("Sin", 7, unary_operator<Sin>);
  registry.add("Sinh", 9, unary_operator<Sinh>);
  registry.add("Softplus", 1, unary_operator<Softplus>);
  registry.add("Sqrt", 1, unary_operator<Sqrt>);
  registry.add("Tan", 7, unary_operator<Tan>);
  registry.add("Tanh", 1, unary_operator<Tanh>);

  registry.add("Add", 1, binary_operator<Add>);
  registry.add("And", 1, binary_operator<And>);
  registry.add("BitwiseAnd", 18, binary_operator<And>);
  registry.add("BitwiseOr", 18, binary_operator<Or>);
  registry.add("BitwiseXor", 18, binary_operator<Xor>);
  registry.add("Div", 1, binary_operator<Div>, "An integer divided by zero gives 0.");
  registry.add("Equal", 1, binary_operator<Equal>);
  registry.add("Greater", 1, swapped_operator<Less>);
  registry.add("GreaterOrEqual", 12, swapped_operator<LessOrEqual>);
  registry.add("Less", 1, binary_operator<Less>);
  registry.add("LessOrEqual", 12, binary_operator<LessOrEqual>);
  registry.add("Mul", 1, binary_operator<Mul>);
  registry.add("Or", 1, binary_operator<Or>);
  registry.add("Sub", 1, binary_operator<Sub>);
  registry.add("Xor", 1, binary_operator<Xor>);

  registry.add("Max", 1, variadic_operator<Max>);
  registry.add("Min", 1, variadic_operator<Min>);
  registry.add("Sum", 1, variadic_operator<Add>);
  registry.add("Mean", 1, mean_operator);

  registry.add("BitCast", 26, bit_cast);
  registry.add("BitShift", 11, bit_shift);
  registry.add("Cast", 1, cast_operator);
  registry.add("CastLike", 15, cast_like);
  registry.add("Clip", 1, clip);
  registry.add("IsInf", 10, is_infinite);
  registry.add("Mod", 10, modulo);
  registry.add("Pow", 1, power);
  registry.add("Where", 9, where);
}

}  // namespace jumar::frontend
