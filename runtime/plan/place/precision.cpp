#include "runtime/plan/place/precision.hpp"

#include <algorithm>
#include <cmath>

#include "messages/plan/op_traits.hpp"
#include "messages/values/fail.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/slice/widening.hpp"

namespace jumar {
namespace {

constexpr double kLargestF16 = 65504;
constexpr double kSmallestNormalF16 = 0x1p-14;
constexpr int kAttentionMask = 3;

/// Whether the node's types are part of its meaning.
bool has_fixed_types(const Node& node, const Graph& graph) {
  const bool bitcast = node.as<Reshape>() && graph.type(node.inputs[0]).dtype != graph.type(node.outputs[0]).dtype;
  return bitcast || has_trait(node.op, Trait::FixedTypes);
}

bool is_matrix_work(const Node& node) { return has_trait(node.op, Trait::MatrixProduct); }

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
class Narrower {
 public:
  Narrower(const Graph& graph, DType dtype, const NodeRules& rules) : graph_(graph), dtype_(dtype), rules_(rules) {}

  std::optional<std::vector<Var>> convert(Builder& builder, const Node& node, std::span<const Var> inputs) {
    const auto converts = [&](ValueId value) { return is_converted(graph_.type(value)); };
    if (has_fixed_types(node, graph_) || std::ranges::none_of(node.inputs, converts)) return std::nullopt;
    if (!may_narrow(node, inputs)) return std::nullopt;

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
  static bool is_converted(const Type& type) { return !type.boxed() && type.dtype == DType::F32; }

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
    if (is_mask) {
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

/// Elementwise work, reductions and moves: what can run in F32 for no more than twice the memory traffic.
bool is_vector_work(const Node& node, const Graph& graph) {
  if (node.as<Reshape>()) return !has_fixed_types(node, graph);
  return is_any<Unary, Binary, Select, Reduce, Cumulative, Scatter, View, Pad, Concat, Gather>(node.op);
}

/// Whether the model itself asks for this cast. The others are steps of a lowering.
bool is_stated_cast(const Node& node, const Graph& graph) {
  return std::ranges::any_of(node.origins,
                             [&](int origin) { return (*graph.origins)[origin].op_type.starts_with("Cast"); });
}

/// Follows the values that may be outside a 16-bit float's range. Each keeps its own type, as a cast of its unrounded
/// F32 form. A reader that takes F32 uses that form, and the cast then dies.
class RangeProtector {
 public:
  explicit RangeProtector(const Graph& graph)
      : graph_(graph), consumers_(consumers_of(graph)), unrounded_(graph.values.size()) {}

  std::optional<std::vector<Var>> convert(Builder& builder, const Node& node, std::span<const Var> inputs) {
    if (node.as<Cast>()) return convert_cast(node);
    if (!is_vector_work(node, graph_)) return std::nullopt;
    const bool follows = std::ranges::any_of(node.inputs, [&](ValueId x) { return static_cast<bool>(unrounded_[x]); });
    if (!follows && !(needs_range(node) && has_vector_reader(node))) return std::nullopt;

    std::vector<Var> operands(inputs.begin(), inputs.end());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!is_half(inputs[i].dtype())) continue;
      const Var wide = unrounded_[node.inputs[i]];
      operands[i] = wide ? wide : ops::cast(inputs[i], DType::F32);
    }
    Type type = graph_.type(node.outputs[0]);
    if (is_half(type.dtype)) type.dtype = DType::F32;
    return as_output(node, builder.add(node.op, operands, {type})[0]);
  }

 private:
  /// Without such a reader the result is rounded at once, so computing it in F32 would change nothing.
  bool has_vector_reader(const Node& node) const {
    return std::ranges::any_of(consumers_[node.outputs[0]], [&](int index) {
      if (index == kGraphOutput) return false;
      const Node& reader = graph_.nodes[index];
      if (reader.as<Reshape>()) return has_vector_reader(reader);
      return reader.as<Cast>() || is_vector_work(reader, graph_);
    });
  }

  std::optional<std::vector<Var>> convert_cast(const Node& node) {
    const Var wide = unrounded_[node.inputs[0]];
    const DType dtype = graph_.type(node.outputs[0]).dtype;
    const bool keeps_range = dtype == DType::F32 || (is_half(dtype) && !is_stated_cast(node, graph_));
    if (!wide || !keeps_range) return std::nullopt;
    return as_output(node, wide);
  }

  /// Gives `result` the type of the node's output, and notes its unrounded form.
  std::vector<Var> as_output(const Node& node, Var result) {
    if (result.dtype() == DType::F32) unrounded_[node.outputs[0]] = result;
    return {ops::cast(result, graph_.type(node.outputs[0]).dtype)};
  }

  const Graph& graph_;
  std::vector<std::vector<int>> consumers_;
  std::vector<Var> unrounded_;  // for each of the graph's values; null for most
};

bool has_halves(const Graph& graph) {
  return std::ranges::any_of(graph.values, [](const GraphValue& value) { return is_half(value.type.dtype); });
}

}  // namespace

std::optional<DType> narrowed_type(const CompileOptions& options) {
  if (options.precision.empty() || options.precision == "fp32") return std::nullopt;
  if (options.precision == "fp16") return DType::F16;
  if (options.precision == "bf16") return DType::BF16;
  fail(ErrorCode::InvalidArgument, "precision is '{}'; give fp32, fp16 or bf16", options.precision);
}

HalfArithmetic half_arithmetic(const CompileOptions& options, const hal::Profile& profile) {
  const bool widens = options.precision == "fp32" || (profile.is_host() && options.precision != "fp16");
  return widens ? HalfArithmetic::InF32 : HalfArithmetic::AsDeclared;
}

bool narrows_in_kernels(const CompileOptions& options, const hal::Profile& profile) {
  return profile.is_host() && narrowed_type(options) == DType::BF16;
}

Graph protect_range(Graph graph, const PassContext& context) {
  if (has_halves(graph)) {
    RangeProtector protector(graph);
    graph = rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) {
      return protector.convert(builder, node, inputs);
    });
  }
  for (Node& node : graph.nodes) {
    if (node.body) node.body = std::make_shared<Graph>(protect_range(*node.body, context));
  }
  return graph;
}

// A loop's body is narrowed only once it is offered to a device, since narrower types are no faster on the host.
Graph narrow_precision(const Graph& graph, DType dtype, const NodeRules& rules, const PassContext& context) {
  Narrower narrower(graph, dtype, rules);
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) {
    return narrower.convert(builder, node, inputs);
  });
}

}  // namespace jumar
