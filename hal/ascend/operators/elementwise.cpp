#include <array>

#include "hal/ascend/operators/lowering.hpp"

// Element-wise primitives.

namespace jumar::hal::ascend {
namespace {

// clang-format off
/// In UnaryOp's order. Null stands for those that take more arguments.
constexpr std::array kUnary = std::to_array<const char*>({
    "Neg", "Abs", "Sign", "Floor", "Ceil", "Round", "Trunc", "Reciprocal", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf",
    "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh",
    "Relu", "Sigmoid", nullptr, nullptr, nullptr, nullptr, nullptr, "IsInf"});
// clang-format on
static_assert(kUnary.size() == static_cast<size_t>(UnaryOp::IsInf) + 1);

/// From here on, float32 cannot tell softplus(x) from x.
constexpr double kSoftplusIsLinearFrom = 20;
/// The mode in which aclnnDivMod rounds down.
constexpr int kFloorDivision = 2;

/// CANN promises these only up to 65,504, which positions in a long text pass.
bool loses_large_angles(const Lowering& to, UnaryOp op, DType dtype) {
  if (dtype != DType::F32 && dtype != DType::BF16) return false;
  return op == UnaryOp::Tan || (to.is_310() && (op == UnaryOp::Sin || op == UnaryOp::Cos));
}

/// Div, Mod and Fmod of integers. CANN's truncating division goes through float32, and its int32 remainders are exact
/// only up to 2^24. Its floor division keeps the type, so all three are derived from that, in int64.
void divide_integers(Lowering& to, BinaryOp op) {
  const AclTensor y = to.out();
  const AclTensor a = converted(to, to.in(0), DType::I64);
  const AclTensor divisor = to.temporary(DType::I64, to.in(1).shape);
  const AclTensor by_zero = to.temporary(DType::Bool, divisor.shape);
  convert(to, to.in(1), divisor);
  // A zero divisor must give 0, and not stop the device. Dividing by 1 instead gives the remainder 0.
  to.call("EqScalar", divisor, integer(0), by_zero);
  to.call("InplaceMaskedFillScalar", divisor, by_zero, integer(1));

  const auto wide = [&] { return to.temporary(DType::I64, y.shape); };
  const auto remainder_of = [&](const AclTensor& quotient) {
    const AclTensor product = wide();
    const AclTensor remainder = wide();
    to.call("Mul", quotient, divisor, product);
    to.call("Sub", a, product, integer(1), remainder);
    return remainder;
  };
  const AclTensor floored = wide();
  to.call("DivMod", a, divisor, kFloorDivision, floored);
  const AclTensor remainder = remainder_of(floored);
  if (op == BinaryOp::Mod) return convert(to, remainder, y);

  // Truncation gives one more than the floor where the quotient is negative and not whole.
  const AclTensor inexact = to.temporary(DType::Bool, y.shape);
  const AclTensor negative = to.temporary_like(inexact);
  const AclTensor rounds_up = to.temporary_like(inexact);
  const AclTensor truncated = wide();
  to.call("NeScalar", remainder, integer(0), inexact);
  to.call("LtScalar", floored, integer(0), negative);
  to.call("LogicalAnd", inexact, negative, rounds_up);
  to.call("Add", floored, converted(to, rounds_up, DType::I64), integer(1), truncated);
  if (op == BinaryOp::Fmod) return convert(to, remainder_of(truncated), y);
  to.call("InplaceMaskedFillScalar", truncated, by_zero, integer(0));
  convert(to, truncated, y);
}

}  // namespace

void lower(Lowering& to, const Unary& unary) {
  const AclTensor x = to.in(0);
  const AclTensor y = to.out();
  const bool takes_integers = unary.op <= UnaryOp::Sign || unary.op == UnaryOp::Relu || unary.op == UnaryOp::Not;
  to.require(takes_integers || is_float(x.dtype), "it on integers");
  switch (unary.op) {
    case UnaryOp::Softplus: return to.call("Softplus", x, scalar(x, 1), scalar(x, kSoftplusIsLinearFrom), y);
    case UnaryOp::Gelu: return to.call("GeluV2", x, int64_t{0}, y);
    case UnaryOp::GeluTanh: return to.call("GeluV2", x, int64_t{1}, y);
    case UnaryOp::Not: return to.call(x.dtype == DType::Bool ? "LogicalNot" : "BitwiseNot", x, y);
    case UnaryOp::IsNaN: return to.call("NeTensor", x, x, y);
    default: break;
  }
  const char* name = kUnary[static_cast<size_t>(unary.op)];
  if (!loses_large_angles(to, unary.op, x.dtype)) return to.call(name, x, y);
  const AclTensor exact = to.temporary(DType::F64, y.shape);
  to.call(name, converted(to, x, DType::F64), exact);
  convert(to, exact, y);
}

void lower(Lowering& to, const Binary& binary) {
  const AclTensor a = to.in(0);
  const AclTensor b = to.in(1);
  const AclTensor y = to.out();
  auto plain = [&](const char* name) { to.call(name, a, b, y); };
  const bool logical = a.dtype == DType::Bool;
  const bool divides = binary.op == BinaryOp::Div || binary.op == BinaryOp::Mod || binary.op == BinaryOp::Fmod;
  if (divides && !is_float(a.dtype)) return divide_integers(to, binary.op);
  switch (binary.op) {
    case BinaryOp::Add: return to.call("Add", a, b, scalar(a, 1), y);
    case BinaryOp::Sub: return to.call("Sub", a, b, scalar(a, 1), y);
    case BinaryOp::Mul: return plain("Mul");
    case BinaryOp::Div: return plain("Div");
    case BinaryOp::Mod: return plain("RemainderTensorTensor");
    case BinaryOp::Fmod: return plain("FmodTensor");
    case BinaryOp::Pow: to.require(is_float(a.dtype), "it exactly for integers"); return plain("PowTensorTensor");
    case BinaryOp::Min: return plain("Minimum");
    case BinaryOp::Max: return plain("Maximum");
    case BinaryOp::And: return plain(logical ? "LogicalAnd" : "BitwiseAndTensor");
    case BinaryOp::Or: return plain(logical ? "LogicalOr" : "BitwiseOrTensor");
    case BinaryOp::Xor: return plain(logical ? "LogicalXor" : "BitwiseXorTensor");
    case BinaryOp::Equal: return plain("EqTensor");
    case BinaryOp::Less: return plain("LtTensor");
    case BinaryOp::LessOrEqual: return plain("LeTensor");
    case BinaryOp::WrapIndex: return wrap_index(to, a, b, y);
    default: to.require(false, "it");
  }
}

void lower(Lowering& to, const Select& /*select*/) { to.call("SWhere", to.in(0), to.in(1), to.in(2), to.out()); }

void lower(Lowering& to, const Iota& iota) {
  const AclTensor y = to.out();
  const int64_t count = y.shape[iota.axis];
  const bool is_line = count == element_count(y.shape);
  const AclTensor line = is_line ? reshaped(y, {count}) : to.temporary(y.dtype, {count});
  to.require(is_float(y.dtype) || (is_signed(y.dtype) && bits_of(y.dtype) >= 32), "it on narrow integers");
  to.call("Arange", integer(0), integer(count), integer(1), line);
  if (is_line) return;
  Dims shape(y.shape.size(), 1);
  shape[iota.axis] = count;
  to.call("InplaceCopy", y, reshaped(line, shape));
}

}  // namespace jumar::hal::ascend
