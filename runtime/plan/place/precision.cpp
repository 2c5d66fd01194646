#include "runtime/plan/place/precision.hpp"

#include <algorithm>
#include <cmath>

#include "messages/values/fail.hpp"
#include "runtime/ir/ops.hpp"

namespace jumar {
namespace {

constexpr double kLargestF16 = 65504;
constexpr double kSmallestNormalF16 = 0x1p-14;
constexpr int kAttentionMask = 3;

bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// Whether the node's types are part of its meaning.
bool has_fixed_types(const Node& node, const Graph& graph) {
  const bool bitcast = node.as<Reshape>() && graph.type(node.inputs[0]).dtype != graph.type(node.outputs[0]).dtype;
  return bitcast || node.as<HostCall>() || node.as<Loop>() || node.as<Cast>() || node.as<Sizes>() || node.as<Iota>() ||
         node.as<Collective>();
}

bool is_matrix_work(const Node& node) { return node.as<MatMul>() || node.as<Conv>() || node.as<Attention>(); }

/// Sums, and results that can leave a 16-bit float's range although their operands are inside it.
bool needs_range(const Node& node) {
  if (const auto* reduce = node.as<Reduce>()) return reduce->op == ReduceOp::Sum || reduce->op == ReduceOp::Prod;
  if (const auto* scatter = node.as<Scatter>()) return scatter->combine != Combine::Replace;
  if (const auto* unary = node.as<Unary>()) {
    constexpr std::array kSteep = {UnaryOp::Exp,  UnaryOp::Expm1, UnaryOp::Sinh,
                                   UnaryOp::Cosh, UnaryOp::Tan,   UnaryOp::Reciprocal};
    return std::ranges::find(kSteep, unary->op) != kSteep.end();
  }
  if (const auto* binary = node.as<Binary>()) {
    return binary->op == BinaryOp::Pow || (binary->op == BinaryOp::Mul && node.inputs[0] == node.inputs[1]);
  }
  return node.as<Cumulative>() != nullptr;
}

/// False for such constants as a mask's -3e38 and an epsilon of 1e-12.
bool fits_in_f16(const Constant& constant) {
  const Tensor tensor = constant.tensor();
  double largest = 0;
  for (const float value : tensor.values<const float>()) {
    if (std::isfinite(value)) largest = std::max<double>(largest, std::abs(value));
  }
  return largest <= kLargestF16 && (largest == 0 || largest >= kSmallestNormalF16);
}

/// Every value keeps its own type, as a cast of what was computed. A reader looks behind that cast, which then dies.
class Converter {
 public:
  Converter(const Graph& graph, DType dtype, const NodeRules& rules) : graph_(graph), dtype_(dtype), rules_(rules) {}

  std::optional<std::vector<Var>> convert(Builder& builder, const Node& node, std::span<const Var> inputs) {
    const auto converts = [&](ValueId value) { return is_converted(graph_.type(value)); };
    if (has_fixed_types(node, graph_) || std::ranges::none_of(node.inputs, converts)) return std::nullopt;
    if (dtype_ != DType::F32 && !may_narrow(node, inputs)) return std::nullopt;

    std::vector<Var> operands;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_mask = node.as<Attention>() && i == kAttentionMask;
      operands.push_back(converts(node.inputs[i]) ? converted(inputs[i], is_mask) : inputs[i]);
    }
    std::vector<Type> types;
    for (const ValueId output : node.outputs) {
      types.push_back(graph_.type(output));
      if (converts(output)) types.back().dtype = dtype_;
    }
    std::vector<Var> outputs = builder.add(node.op, operands, std::move(types));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!converts(node.outputs[i])) continue;
      const Var computed = outputs[i];
      outputs[i] = ops::cast(computed, graph_.type(node.outputs[i]).dtype);
      computed_[outputs[i].id] = computed;
    }
    return outputs;
  }

 private:
  bool is_converted(const Type& type) const {
    return !type.boxed() && (dtype_ == DType::F32 ? is_half(type.dtype) : type.dtype == DType::F32);
  }

  /// Other work than matrix work is narrowed only where its operands already are.
  bool may_narrow(const Node& node, std::span<const Var> inputs) const {
    if (rules_.pinned_to_fp32(node.origins) || needs_range(node)) return false;
    if (is_matrix_work(node)) return true;
    const auto is_narrow = [&](Var x) { return computed_.contains(x.id); };
    const auto is_wide = [&](Var x) { return is_converted(x.type()) && !is_narrow(x) && !x.constant(); };
    const auto overflows = [&](Var x) {
      return dtype_ == DType::F16 && is_converted(x.type()) && x.constant() && !fits_in_f16(*x.constant());
    };
    return std::ranges::any_of(inputs, is_narrow) && std::ranges::none_of(inputs, is_wide) &&
           std::ranges::none_of(inputs, overflows);
  }

  Var converted(Var x, bool is_mask) const {
    if (const auto found = computed_.find(x.id); found != computed_.end()) return found->second;
    if (is_mask && dtype_ != DType::F32) {
      // A finite mask must stay finite once the scores are added, or a row that is all masked gives NaN.
      const double lowest = dtype_ == DType::F16 ? -kLargestF16 / 2 : -1e38;
      x = ops::select(ops::unary(UnaryOp::IsInf, x), x, ops::binary(BinaryOp::Max, x, lowest));
    }
    return ops::cast(x, dtype_);
  }

  const Graph& graph_;
  DType dtype_;
  const NodeRules& rules_;
  std::unordered_map<ValueId, Var> computed_;
};

}  // namespace

std::optional<DType> precision_of(const CompileOptions& options) {
  if (options.precision.empty()) return std::nullopt;
  if (options.precision == "fp32") return DType::F32;
  if (options.precision == "fp16") return DType::F16;
  if (options.precision == "bf16") return DType::BF16;
  fail(ErrorCode::InvalidArgument, "precision is '{}'; give fp32, fp16 or bf16", options.precision);
}

bool narrows_in_kernels(const CompileOptions& options, const hal::Profile& profile) {
  return profile.is_host() && precision_of(options) == DType::BF16;
}

Graph convert_precision(const Graph& graph, DType dtype, const NodeRules& rules, const PassContext& context) {
  Converter converter(graph, dtype, rules);
  Graph result = rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) {
    return converter.convert(builder, node, inputs);
  });
  // A body is narrowed only once it is offered to a device, since narrower types are no faster on the host.
  for (Node& node : result.nodes) {
    if (node.body && dtype == DType::F32) {
      node.body = std::make_shared<Graph>(convert_precision(*node.body, dtype, rules, context));
    }
  }
  return result;
}

}  // namespace jumar
