#include "hal/cpu/tile/arithmetic.hpp"

#include <algorithm>
#include <limits>

#include "messages/values/fail.hpp"
#include "messages/values/numeric.hpp"

namespace jumar::hal::cpu {
namespace {

bool commutes(BinaryOp op) {
  using enum BinaryOp;
  return op == Add || op == Mul || op == Min || op == Max || op == And || op == Or || op == Xor || op == Equal;
}

// What a chain can do in F32.

Verb verb_of(UnaryOp op) {
  switch (op) {
    case UnaryOp::Neg: return Verb::Neg;
    case UnaryOp::Abs: return Verb::Abs;
    case UnaryOp::Relu: return Verb::Relu;
    case UnaryOp::Sqrt: return Verb::Sqrt;
    case UnaryOp::Round: return Verb::Round;
    case UnaryOp::Exp: return Verb::Exp;
    case UnaryOp::Sigmoid: return Verb::Sigmoid;
    case UnaryOp::Tanh: return Verb::Tanh;
    case UnaryOp::Gelu: return Verb::Gelu;
    default: return Verb::None;
  }
}

Verb verb_of(BinaryOp op) {
  switch (op) {
    case BinaryOp::Add: return Verb::Add;
    case BinaryOp::Sub: return Verb::Sub;
    case BinaryOp::Mul: return Verb::Mul;
    case BinaryOp::Div: return Verb::Div;
    case BinaryOp::Min: return Verb::Min;
    case BinaryOp::Max: return Verb::Max;
    case BinaryOp::Less: return Verb::Less;
    default: return Verb::None;
  }
}

Verb verb_of(DType from, DType to) {
  using enum DType;
  if (from == I32) return to == F32 ? Verb::FromInteger : to == U8 || to == I8 ? Verb::StoreByte : Verb::None;
  if (from == F32) return to == I32 ? Verb::ToInteger : to == F16 ? Verb::StoreHalf : Verb::None;
  return from == U8 ? Verb::LoadByte : from == F16 ? Verb::LoadHalf : Verb::None;
}

unsigned splats_of(Form form, std::initializer_list<Tile> operands) {
  unsigned splats = 0;
  unsigned bit = 1;
  for (const Tile& operand : operands) {
    if (operand.stride_in(form) == 0) splats |= bit;
    bit *= 2;
  }
  return splats;
}

}  // namespace

DType lane_of(DType dtype) {
  if (dtype == DType::C64 || dtype == DType::C128)
    fail(ErrorCode::Unsupported, "there is no arithmetic on {}", name_of(dtype));
  if (bits_of(dtype) == 64) return dtype;
  return is_float(dtype) ? DType::F32 : dtype == DType::U32 ? DType::I64 : DType::I32;
}

int register_width(DType dtype) { return std::max(bits_of(dtype) / 8, 1); }

Tile Arithmetic::number(DType lane, double value) {
  uint64_t bits = 0;
  store_number(lane == DType::U64 ? DType::I64 : lane, &bits, 0, value);
  return assembler_.literal(register_width(lane), bits);
}

Tile Arithmetic::identity(ReduceOp op, DType dtype, DType lane) {
  if (op == ReduceOp::Sum || op == ReduceOp::Prod) return number(lane, op == ReduceOp::Prod ? 1 : 0);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return number(lane, op == ReduceOp::Min ? kInfinity : -kInfinity);
  const uint64_t highest =
      dtype == DType::Bool ? 1 : ~uint64_t{0} >> (64 - bits_of(dtype) + (is_signed(dtype) ? 1 : 0));
  const uint64_t lowest = is_signed(dtype) ? ~highest : 0;
  return assembler_.literal(register_width(lane), op == ReduceOp::Min ? highest : lowest);
}

Tile Arithmetic::convert(const Tile& x, DType from, DType to) {
  return assembler_.apply(routines_.convert(from, to), register_width(to), {x}, verb_of(from, to));
}

Tile Arithmetic::widen(const Tile& x, DType dtype) {
  const DType lane = lane_of(dtype);
  if (lane == dtype) return x;
  if (routines_.convert(dtype, lane)) return convert(x, dtype, lane);
  if (is_float(dtype)) {
    const Tile out = assembler_.fresh(4, x.form());
    assembler_.emit(scalar_decode(x.width), x.form(), out, {x}).dtype = dtype;
    return out;
  }
  const Tile code = convert(x, DType::U8, lane);
  if (!is_signed(dtype)) return code;
  const Tile sign = number(lane, 1 << (bits_of(dtype) - 1));
  return binary(BinaryOp::Sub, lane, binary(BinaryOp::Xor, lane, code, sign), sign);
}

Tile Arithmetic::narrow(const Tile& x, DType lane, DType dtype, Cast mode) {
  if (lane == dtype) return x;
  if (routines_.convert(lane, dtype)) return convert(x, lane, dtype);
  if (is_float(dtype)) {
    const Tile exact = change_lane(x, lane, DType::F64);
    const Tile out = assembler_.fresh(register_width(dtype), x.form());
    Step& step = assembler_.emit(scalar_encode(out.width), x.form(), out, {exact});
    step.dtype = dtype;
    step.mode = mode;
    return out;
  }
  if (dtype == DType::Bool) return convert(x, lane, DType::U8);
  return convert(binary(BinaryOp::And, lane, x, number(lane, (1 << bits_of(dtype)) - 1)), lane, DType::U8);
}

Tile Arithmetic::change_lane(const Tile& x, DType from, DType to) {
  if (from == to || (is_integer(from) && is_integer(to) && bits_of(from) == bits_of(to))) return x;
  if (routines_.convert(from, to)) return convert(x, from, to);
  const DType between = from == DType::F32 ? DType::F64 : DType::I64;
  return change_lane(change_lane(x, from, between), between, to);
}

Tile Arithmetic::as_truth(const Tile& x) { return x.width == 4 ? x : convert(x, DType::I64, DType::I32); }

Tile Arithmetic::unary(UnaryOp op, DType lane, const Tile& x) {
  using enum UnaryOp;
  const bool tests = op == IsNaN || op == IsInf;
  if (!is_float(lane)) {
    if (tests) return number(DType::I32, 0);
    if (op == Not) return binary(BinaryOp::Xor, lane, x, number(lane, -1));
    if (op == Floor || op == Ceil || op == Round || op == Trunc) return x;
    if (lane == DType::U64 && (op == Abs || op == Relu)) return x;
    if (lane == DType::U64 && op == Sign) return binary(BinaryOp::Min, lane, x, number(lane, 1));
  }
  if (op == Reciprocal) return binary(BinaryOp::Div, lane, number(lane, 1), x);
  Routine routine = routines_.unary(op, lane);
  if (!routine && lane == DType::F32) routine = routines_.function(op);
  if (!routine && lane == DType::F64) routine = scalar_unary(op);
  if (!routine && !is_float(lane)) {
    return change_lane(unary(op, DType::F64, change_lane(x, lane, DType::F64)), DType::F64, lane);
  }
  if (!routine) fail(ErrorCode::Unsupported, "{} does not take {}", name_of(Op(Unary{op})), name_of(lane));
  const Tile result = assembler_.apply(routine, x.width, {x}, lane == DType::F32 ? verb_of(op) : Verb::None);
  return tests ? as_truth(result) : result;
}

Tile Arithmetic::binary(BinaryOp op, DType lane, Tile a, Tile b) {
  const Form form = a.form() | b.form();
  if (commutes(op) && a.stride_in(form) == 0) std::swap(a, b);
  Routine routine = routines_.binary(op, lane, splats_of(form, {a, b}));
  if (!routine) routine = scalar_binary(op, lane);
  if (!routine) {
    routine = op == BinaryOp::Pow ? routines_.power() : routines_.binary(op, lane, 0);
    if (a.stride_in(form) == 0) a = assembler_.expanded(a, form);
    if (b.stride_in(form) == 0) b = assembler_.expanded(b, form);
  }
  if (!routine) fail(ErrorCode::Unsupported, "{} does not take {}", name_of(Op(Binary{op})), name_of(lane));
  const Tile result = assembler_.apply(routine, a.width, {a, b}, lane == DType::F32 ? verb_of(op) : Verb::None);
  return op == BinaryOp::Equal || op == BinaryOp::Less || op == BinaryOp::LessOrEqual ? as_truth(result) : result;
}

std::optional<Tile> Arithmetic::simple_power(DType lane, const Tile& base, double exponent) {
  auto times = [&](const Tile& a, const Tile& b) { return binary(BinaryOp::Mul, lane, a, b); };
  if (exponent == 1) return base;
  if (exponent == 2) return times(base, base);
  if (exponent == 3) return times(times(base, base), base);
  if (!is_float(lane)) return std::nullopt;
  if (exponent == 0.5) return unary(UnaryOp::Sqrt, lane, base);
  if (exponent == -1 || exponent == -0.5) return unary(UnaryOp::Reciprocal, lane, *simple_power(lane, base, -exponent));
  return std::nullopt;
}

Tile Arithmetic::select(Tile condition, Tile yes, Tile no) {
  const Form form = condition.form() | yes.form() | no.form();
  auto expand = [&](Tile& operand) {
    if (operand.stride_in(form) == 0) operand = assembler_.expanded(operand, form);
  };
  if (yes.width == 8) {
    condition = convert(condition, DType::I32, DType::I64);
    expand(yes);
    expand(no);
  }
  expand(condition);
  return assembler_.apply(routines_.select(yes.width, splats_of(form, {condition, yes, no})), yes.width,
                          {condition, yes, no}, yes.width == 4 ? Verb::Select : Verb::None);
}

}  // namespace jumar::hal::cpu
