#include <algorithm>
#include <array>

#include "hal/ascend/operators/lowering.hpp"

namespace jumar::hal::ascend {
namespace {

constexpr int kMaxAclRank = 8;
constexpr int kMaxMatmulRank = 6;
constexpr int kTruncate = 1;  // DivMod's mode

// clang-format off
/// In UnaryOp's order. Null stands for those that take more arguments.
constexpr std::array kUnary = std::to_array<const char*>({
    "Neg", "Abs", "Sign", "Floor", "Ceil", "Round", "Trunc", "Reciprocal", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf",
    "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh",
    "Relu", "Sigmoid", nullptr, nullptr, nullptr, nullptr, nullptr, "IsInf"});
// clang-format on
static_assert(kUnary.size() == static_cast<size_t>(UnaryOp::IsInf) + 1);

AclScalar scalar(const AclTensor& like, int64_t value) {
  return {is_float(like.dtype) ? DType::F32 : DType::I64, static_cast<double>(value)};
}
AclTensor reshaped(const AclTensor& tensor, Dims shape) {
  return dense(tensor.operand, tensor.dtype, std::move(shape));
}
bool is_empty(const AclTensor& tensor) { return element_count(tensor.shape) == 0; }

/// The part of a dense tensor that starts at `start` and has `shape`.
AclTensor window_of(AclTensor whole, const std::vector<Size>& start, Dims shape) {
  for (size_t axis = 0; axis < start.size(); ++axis) whole.offset += start[axis].value() * whole.strides[axis];
  whole.shape = std::move(shape);
  return whole;
}

void lower(Lowering& to, const Unary& unary) {
  const AclTensor x = to.in(0);
  const AclTensor y = to.out();
  const bool takes_integers = unary.op <= UnaryOp::Sign || unary.op == UnaryOp::Relu || unary.op == UnaryOp::Not;
  to.require(takes_integers || is_float(x.dtype), "it on integers");
  switch (unary.op) {
    case UnaryOp::Softplus: return to.call("Softplus", x, scalar(x, 1), scalar(x, x.dtype == DType::F64 ? 40 : 20), y);
    case UnaryOp::Gelu: return to.call("GeluV2", x, int64_t{0}, y);
    case UnaryOp::GeluTanh: return to.call("GeluV2", x, int64_t{1}, y);
    case UnaryOp::Not: return to.call(x.dtype == DType::Bool ? "LogicalNot" : "BitwiseNot", x, y);
    case UnaryOp::IsNaN: return to.call("NeTensor", x, x, y);
    default: return to.call(kUnary[static_cast<size_t>(unary.op)], x, y);
  }
}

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

void lower(Lowering& to, const Binary& binary) {
  const AclTensor a = to.in(0);
  const AclTensor b = to.in(1);
  const AclTensor y = to.out();
  auto plain = [&](const char* name) { to.call(name, a, b, y); };
  const bool logical = a.dtype == DType::Bool;
  switch (binary.op) {
    case BinaryOp::Add: return to.call("Add", a, b, scalar(a, 1), y);
    case BinaryOp::Sub: return to.call("Sub", a, b, scalar(a, 1), y);
    case BinaryOp::Mul: return plain("Mul");
    case BinaryOp::Div: return is_float(a.dtype) ? plain("Div") : to.call("DivMod", a, b, kTruncate, y);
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

void lower(Lowering& to, const Cast& /*cast*/) { to.call("Cast", to.in(0), acl_type(to.out().dtype), to.out()); }

void lower(Lowering& to, const Iota& iota) {
  const AclTensor y = to.out();
  const int64_t count = y.shape[iota.axis];
  const bool is_line = count == element_count(y.shape);
  const AclTensor line = is_line ? reshaped(y, {count}) : to.temporary(y.dtype, {count});
  to.require(is_float(y.dtype) || (is_signed(y.dtype) && bits_of(y.dtype) >= 32), "it on narrow integers");
  to.call("Arange", AclScalar{DType::I64, 0}, AclScalar{DType::I64, static_cast<double>(count)},
          AclScalar{DType::I64, 1}, line);
  if (is_line) return;
  Dims shape(y.shape.size(), 1);
  shape[iota.axis] = count;
  to.call("InplaceCopy", y, reshaped(line, shape));
}

void lower(Lowering& to, const Reduce& reduce) {
  AclTensor x = to.in(0);
  const AclTensor y = to.out();
  const Dims axes(reduce.axes.begin(), reduce.axes.end());
  if (!to.require(!axes.empty() && !is_empty(x), "it over no elements")) return;
  switch (reduce.op) {
    case ReduceOp::Sum: return to.call("ReduceSum", x, axes, true, acl_type(y.dtype), y);
    case ReduceOp::Min: return to.call("Amin", x, axes, true, y);
    case ReduceOp::Max: return to.call("Amax", x, axes, true, y);
    case ReduceOp::ArgMin: return to.call("ArgMin", x, axes[0], true, y);
    case ReduceOp::ArgMax: return to.call("ArgMax", x, axes[0], true, y);
    case ReduceOp::Prod:
      for (const int64_t axis : axes) {
        Dims shape = x.shape;
        shape[axis] = 1;
        const AclTensor product = axis == axes.back() ? y : to.temporary(y.dtype, shape);
        to.call("ProdDim", std::exchange(x, product), axis, true, acl_type(y.dtype), product);
      }
      return;
    default: to.require(false, "it with ties to the last");
  }
}

void lower(Lowering& to, const Reshape& /*reshape*/) {
  const AclTensor y = to.out();
  const Dims bytes = {static_cast<int64_t>(byte_count(y.dtype, element_count(y.shape)))};
  to.call("InplaceCopy", dense(y.operand, DType::U8, bytes), dense(0, DType::U8, bytes));
}

/// A copy from a strided view. CANN has no negative strides, so a backward axis is read forward and flipped.
void lower(Lowering& to, const View& view) {
  const AclTensor whole = to.in(0);
  const AclTensor y = to.out();
  AclTensor from = window_of(whole, view.start, y.shape);
  from.strides.assign(y.shape.size(), 1);
  Dims flipped;
  for (size_t axis = 0; axis < y.shape.size(); ++axis) {
    if (view.source[axis] < 0 || view.step[axis] == 0) from.shape[axis] = 1;
    if (from.shape[axis] == 1) continue;
    const int64_t stride = view.step[axis] * whole.strides[view.source[axis]];
    from.strides[axis] = std::abs(stride);
    if (stride > 0) continue;
    from.offset += (from.shape[axis] - 1) * stride;
    flipped.push_back(static_cast<int64_t>(axis));
  }
  if (flipped.empty()) return to.call("InplaceCopy", y, from);
  const AclTensor mirror = from.shape == y.shape ? y : to.temporary(y.dtype, from.shape);
  to.call("Flip", from, flipped, mirror);
  if (mirror.operand != y.operand) to.call("InplaceCopy", y, mirror);
}

/// The fill value is a tensor on the device, so aclnnConstantPadNd does not fit.
void lower(Lowering& to, const Pad& pad) {
  to.call("InplaceCopy", to.out(), reshaped(to.in(1), {1}));
  if (!is_empty(to.in(0))) to.call("InplaceCopy", window_of(to.out(), pad.before, to.in(0).shape), to.in(0));
}

void lower(Lowering& to, const Concat& concat) {
  std::vector<AclTensor> parts;
  for (int i = 0; i < static_cast<int>(to.inputs()); ++i) {
    if (!is_empty(to.in(i))) parts.push_back(to.in(i));
  }
  to.call("Cat", parts, int64_t{concat.axis}, to.out());
}

/// CANN takes no negative index, and does not promise to notice one out of range.
void lower(Lowering& to, const Gather& gather) {
  const AclTensor data = to.in(0);
  if (!to.require(!is_empty(data), "it from an empty tensor")) return;
  const int64_t size = data.shape[gather.axis];
  const Dims line = {element_count(to.in(1).shape)};
  const AclTensor given = reshaped(to.in(1), line);
  const AclTensor safe = to.temporary(given.dtype, line);
  const AclTensor shifted = to.temporary(given.dtype, line);
  const AclTensor index = to.temporary(given.dtype, line);
  to.call("Clamp", given, scalar(given, -size), scalar(given, size - 1), safe);
  const AclTensor negative = check_indices(to, given, safe);
  to.call("Adds", safe, scalar(given, size), scalar(given, 1), shifted);
  to.call("SWhere", negative, shifted, safe, index);
  Dims shape = data.shape;
  shape[gather.axis] = line[0];
  to.call("GatherV2", data, int64_t{gather.axis}, index, reshaped(to.out(), shape));
}

void lower(Lowering& to, const Cumulative& running) {
  to.require(running.op == ReduceOp::Sum && !running.exclusive && !running.reverse, "it but as a plain forward sum");
  to.call("Cumsum", to.in(0), int64_t{running.axis}, acl_type(to.out().dtype), to.out());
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
  Dims rows = x.shape;
  rows.back() = 1;
  const AclTensor scaled = bias.operand < 0 ? y : to.temporary(y.dtype, y.shape);
  to.call("RmsNorm", x, to.in(1), epsilon, scaled, to.temporary(DType::F32, rows));
  if (bias.operand >= 0) to.call("Add", scaled, bias, scalar(x, 1), y);
}

/// In the operands' own type. The queries are scaled first, which keeps 16-bit scores in range.
void lower(Lowering& to, const Attention& attention) {
  AclTensor queries = to.in(0);
  AclTensor keys = to.in(1);
  const AclTensor y = to.out();
  const size_t rank = y.shape.size();
  to.require(rank <= kMaxMatmulRank && !is_empty(keys), "it past rank 6 or over no elements");
  std::swap(keys.shape[rank - 2], keys.shape[rank - 1]);
  std::swap(keys.strides[rank - 2], keys.strides[rank - 1]);
  Dims shape = y.shape;
  shape.back() = keys.shape.back();
  for (size_t axis = 0; axis + 2 < rank; ++axis) {
    to.require(queries.shape[axis] == shape[axis] || keys.shape[axis] == shape[axis], "it with so much broadcasting");
  }
  if (attention.scale != 1) {
    const AclTensor scaled = to.temporary(y.dtype, queries.shape);
    to.call("Muls", std::exchange(queries, scaled), AclScalar{DType::F32, attention.scale}, scaled);
  }
  AclTensor scores = to.temporary(y.dtype, shape);
  AclTensor spare = to.temporary(y.dtype, shape);
  to.call("Matmul", queries, keys, scores, kKeepType);
  if (to.inputs() > 3) {
    to.require(to.in(3).dtype == y.dtype, "it with a mask of another type");
    to.call("Add", scores, to.in(3), scalar(y, 1), spare);
    std::swap(scores, spare);
  }
  to.call("Softmax", scores, static_cast<int64_t>(rank - 1), spare);
  if (attention.zero_nan_rows) {
    // A softmax is NaN in all of a row or in none, so the first column tells.
    Dims column = shape;
    column.back() = 1;
    const AclTensor first = window_of(spare, {}, column);
    const AclTensor is_nan = to.temporary(DType::Bool, column);
    to.call("NeTensor", first, first, is_nan);
    to.call("InplaceMaskedFillScalar", spare, is_nan, scalar(y, 0));
  }
  to.call("Matmul", spare, to.in(2), y, kKeepType);
}

/// TopK is among the rest, since CANN does not say where ties go.
template <class Other>
void lower(Lowering& to, const Other& /*op*/) {
  to.require(false, "it");
}

}  // namespace

void lower(Lowering& to, const MatMul& /*matmul*/) {
  to.require(is_float(to.in(0).dtype), "it on integers");
  to.require(to.out().shape.size() <= kMaxMatmulRank && !is_empty(to.in(0)), "it past rank 6 or over no elements");
  to.call("Matmul", to.in(0), to.in(1), to.out(), kKeepType);
}

AclProgram lower_to_aclnn(const Kernel& kernel) {
  AclProgram program{kernel};
  Lowering to(program);
  for (const auto* operands : {&kernel.inputs, &kernel.outputs}) {
    for (const Type& type : *operands) {
      to.require(!type.boxed(), "it on strings, sequences or shapes that depend on data");
      to.require(acl_type(type.dtype) >= 0, ("it on " + std::string(name_of(type.dtype))).c_str());
      to.require(type.rank() <= kMaxAclRank, "it past rank 8");
    }
  }
  if (!program.refusal.empty() || !to.require(!kernel.outputs.empty(), "it")) return program;
  // An empty result needs no call, but its kernel belongs where it would be at other sizes.
  const bool has_work = std::ranges::any_of(kernel.outputs, [](const Type& type) { return type.elements() != 0; });
  std::visit([&](const auto& op) { lower(to, op); }, kernel.op);
  if (!has_work || !program.refusal.empty()) program = {kernel, {}, {}, -1, program.refusal};
  return program;
}

}  // namespace jumar::hal::ascend
