#include "messages/plan/op.hpp"

#include <array>

#include "messages/plan/op_traits.hpp"
#include "messages/plan/tuned.hpp"

namespace jumar {
namespace {

// clang-format off
constexpr std::array kUnaryNames = {
    "Neg", "Abs", "Sign", "Floor", "Ceil", "Round", "Trunc", "Reciprocal", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf",
    "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh",
    "Relu", "Sigmoid", "Softplus", "Gelu", "GeluTanh", "Not", "IsNaN", "IsInf"};
constexpr std::array kBinaryNames = {
    "Add", "Sub", "Mul", "Div", "Mod", "Fmod", "Pow", "Min", "Max", "And", "Or", "Xor", "ShiftLeft", "ShiftRight",
    "Equal", "Less", "LessOrEqual", "WrapIndex"};
constexpr std::array kReduceNames = {
    "ReduceSum", "ReduceProd", "ReduceMin", "ReduceMax", "ArgMin", "ArgMax", "ArgMinLast", "ArgMaxLast"};
constexpr std::array kCollectiveNames = {"AllReduce", "AllGather", "Broadcast", "Send", "Receive"};
constexpr std::array kActivateNames = {"Silu", "Mish", "HardSigmoid", "HardSwish", "LeakyRelu", "Clip"};
// clang-format on

static_assert(kUnaryNames.size() == static_cast<size_t>(UnaryOp::IsInf) + 1);
static_assert(kBinaryNames.size() == static_cast<size_t>(BinaryOp::WrapIndex) + 1);

/// Such as "Conv+Bias+Relu".
std::string name_of_layer(const Layer& layer) {
  std::string name = std::holds_alternative<Conv>(layer.product) ? "Conv" : "MatMul";
  if (layer.bias) name += "+Bias";
  if (layer.residual) name += "+Add";
  if (layer.activation) name += "+" + name_of(Unary{*layer.activation});
  return name;
}

}  // namespace

Size Type::bytes() const {
  const int bits = bits_of(dtype);
  return bits % 8 == 0 ? elements() * (bits / 8) : ceil_div(elements() * bits, 8);
}

std::string Type::describe(std::span<const std::string> symbol_names) const {
  switch (kind) {
    case ValueKind::Sequence: return "sequence";
    case ValueKind::Optional: return "optional";
    case ValueKind::Map: return "map";
    case ValueKind::Tensor: break;
  }
  return std::string(name_of(dtype)) + (sized ? to_string(shape, symbol_names) : "[?]");
}

std::string name_of(const Op& op) {
  if (const auto* unary = std::get_if<Unary>(&op)) return kUnaryNames.at(static_cast<size_t>(unary->op));
  if (const auto* binary = std::get_if<Binary>(&op)) return kBinaryNames.at(static_cast<size_t>(binary->op));
  if (const auto* reduce = std::get_if<Reduce>(&op)) return kReduceNames.at(static_cast<size_t>(reduce->op));
  if (const auto* shared = std::get_if<Collective>(&op)) return kCollectiveNames.at(static_cast<size_t>(shared->kind));
  if (const auto* call = std::get_if<HostCall>(&op)) return call->name;
  if (const auto* tuned = std::get_if<Tuned>(&op)) return name_of(*tuned->kernel);
  if (const auto* layer = std::get_if<Layer>(&op)) return name_of_layer(*layer);
  if (const auto* activate = std::get_if<Activate>(&op)) {
    return kActivateNames.at(static_cast<size_t>(activate->function));
  }
  return std::string(primitive_name(op));
}

}  // namespace jumar
