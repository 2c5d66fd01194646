#include "runtime/slice/widening.hpp"

#include <algorithm>
#include <set>

#include "runtime/ir/ops.hpp"
#include "runtime/onnx/registry.hpp"

namespace jumar {
namespace {

bool only_moves_elements(const frontend::SourceOperator& op) {
  static const std::set<std::string_view> movers = {
      "Compress",  "Concat",   "DepthToSpace", "Expand",  "Flatten",         "Gather",        "GatherElements",
      "GatherND",  "Identity", "Pad",          "Reshape", "ReverseSequence", "Scatter",       "ScatterElements",
      "ScatterND", "Slice",    "SpaceToDepth", "Split",   "Squeeze",         "TensorScatter", "Tile",
      "Transpose", "Trilu",    "Unsqueeze",    "Where"};
  const auto reduction = op.attributes.find("reduction");
  const auto* combine = reduction == op.attributes.end() ? nullptr : std::get_if<std::string>(&reduction->second);
  return op.domain.empty() && movers.contains(op.op_type) && (!combine || *combine == "none");
}

/// How many views in a row are looked through. Exporters write up to four for a key: unsqueeze, repeat, reshape and
/// transpose.
constexpr int kMaxViews = 8;

/// Whether `view` reads all of its input, as a transpose and a broadcast do, and a slice does not.
bool reads_all(const View& view, const Shape& input, const Shape& output) {
  Shape walked(input.size(), 1);
  for (size_t axis = 0; axis < output.size(); ++axis) {
    if (view.source[axis] >= 0) walked[view.source[axis]] = output[axis];
  }
  return walked == input;
}

/// Whether `x` holds all of its operand's elements, in another arrangement.
bool is_rearranged(Var x) {
  if (x.made_by<Reshape>()) return x.operand(0).dtype() == x.dtype();
  return x.made_by<View>() && reads_all(*x.made_by<View>(), x.operand(0).shape(), x.shape());
}

/// `operand`, arranged as `like` arranges its own operand.
Var rearranged_like(Var like, Var operand) {
  const auto* view = like.made_by<View>();
  return view ? ops::view(operand, *view, like.shape()) : ops::reshape(operand, like.shape());
}

Var widen_through(Var x, int views) {
  if (views == 0 || !is_rearranged(x)) return ops::cast(x, DType::F32);
  return rearranged_like(x, widen_through(x.operand(0), views - 1));
}

/// The positions of the operands whose elements `node` copies to its output. Empty if it computes, or if it only
/// rearranges: kernels read through that in F32, as widen_before_views explains.
std::vector<size_t> moved_operands(const Graph& graph, const Node& node) {
  if (node.as<Concat>()) {
    std::vector<size_t> all;
    for (size_t i = 0; i < node.inputs.size(); ++i) all.push_back(i);
    return all;
  }
  if (node.as<Select>()) return {1, 2};
  if (node.as<Pad>()) return {0, 1};
  if (node.as<Gather>()) return {0};
  if (const auto* scatter = node.as<Scatter>(); scatter && scatter->combine == Combine::Replace) return {0, 2};
  const auto* view = node.as<View>();
  if (view && !reads_all(*view, graph.type(node.inputs[0]).shape, graph.type(node.outputs[0]).shape)) return {0};
  return {};
}

/// For each F32 value that leaves the graph rounded, the type that it is rounded to. Undefined for the others.
std::vector<DType> rounded_outputs(const Graph& graph) {
  std::vector<DType> types(graph.values.size(), DType::Undefined);
  for (const ValueId output : graph.outputs) {
    const DType dtype = graph.type(output).dtype;
    const Node* node = graph.producer(output);
    if (!is_half(dtype) || !node || !node->as<Cast>()) continue;
    do {
      types[node->inputs[0]] = dtype;
      node = graph.producer(node->inputs[0]);
    } while (node && node->as<Reshape>());
  }
  return types;
}

/// The 16-bit value that `x` is an exact F32 copy of, or a null Var.
Var half_source(Var x, const HalfConstants& constants, int views = kMaxViews) {
  if (x.dtype() != DType::F32) return {};
  if (x.made_by<Cast>() && is_half(x.operand(0).dtype())) return x.operand(0);
  if (views > 0 && is_rearranged(x)) {
    const Var source = half_source(x.operand(0), constants, views - 1);
    return source ? rearranged_like(x, source) : Var();
  }
  const auto found = x.constant() ? constants.find(x.constant()->key()) : constants.end();
  if (found == constants.end()) return {};
  return ops::reshape(x.builder->constant(found->second), x.shape());
}

/// Whether `x` has the same values in `dtype`: it was widened from that type, or is a filler such as zero.
bool is_exact_in(DType dtype, Var x, const HalfConstants& constants) {
  if (const Var source = half_source(x, constants)) return source.dtype() == dtype;
  if (!x.constant() || x.type().elements() != 1) return false;
  return ops::uniform_value(ops::cast(x, dtype)) == ops::uniform_value(x);
}

/// The 16-bit type in which to move the F32 values `moved`, or Undefined. Either all of them are exact in that type, or
/// one is a cache of that type and the result is an output that is `rounded_to` that type anyway.
DType type_to_move_in(const std::vector<Var>& moved, DType rounded_to, const HalfConstants& constants) {
  for (const Var x : moved) {
    const Var source = half_source(x, constants);
    if (!source) continue;
    const DType dtype = source.dtype();
    if (dtype == rounded_to && !source.constant()) return dtype;
    if (std::ranges::all_of(moved, [&](Var other) { return is_exact_in(dtype, other, constants); })) return dtype;
  }
  return DType::Undefined;
}

}  // namespace

Widen widening_of(const frontend::SourceOperator& op, const Type& output) {
  // Custom operators and the other ranks of a collective expect the model's types, and so do sequences and optionals.
  if (op.definition->custom || op.domain == "jumar" || output.kind != ValueKind::Tensor) return Widen::Never;
  if (op.op_type == "BitCast" || op.op_type == "Unique") return Widen::Never;
  // Models ask IsInf whether a value overflows its type, so as to replace it before it reaches an output.
  if (op.op_type == "IsInf") return Widen::Never;
  if (op.op_type == "Cast" || op.op_type == "CastLike") {
    // A cast to a wider float must not bring back the overflow that widening avoided.
    const bool to_wider_float = output.dtype == DType::F32 || output.dtype == DType::F64;
    return to_wider_float ? Widen::IfUnrounded : Widen::Never;
  }
  return only_moves_elements(op) ? Widen::IfUnrounded : Widen::Always;
}

Var widen_before_views(Var x) { return widen_through(x, kMaxViews); }

Graph move_in_16_bits(const Graph& graph, const HalfConstants& constants, const PassContext& context) {
  const std::vector<DType> rounded = rounded_outputs(graph);
  const auto narrow_move = [&](Builder& builder, const Node& node,
                               std::span<const Var> inputs) -> std::optional<std::vector<Var>> {
    if (node.as<Cast>()) {
      const Var source = half_source(inputs[0], constants);
      if (source && source.dtype() == graph.type(node.outputs[0]).dtype) return std::vector{source};
    }
    const std::vector<size_t> positions = moved_operands(graph, node);
    if (positions.empty() || graph.type(node.outputs[0]).dtype != DType::F32) return std::nullopt;
    std::vector<Var> moved;
    for (const size_t position : positions) moved.push_back(inputs[position]);
    // A Select is as likely to end an activation as to update a cache, and its other readers must see it unrounded.
    const DType rounded_to = node.as<Select>() ? DType::Undefined : rounded[node.outputs[0]];
    const DType dtype = type_to_move_in(moved, rounded_to, constants);
    if (dtype == DType::Undefined) return std::nullopt;

    std::vector<Var> operands(inputs.begin(), inputs.end());
    for (const size_t position : positions) {
      const Var source = half_source(inputs[position], constants);
      operands[position] = source && source.dtype() == dtype ? source : ops::cast(inputs[position], dtype);
    }
    const Var result = builder.add(node.op, operands, {{dtype, graph.type(node.outputs[0]).shape}})[0];
    return std::vector{ops::cast(result, DType::F32)};
  };
  return rewrite(graph, context, narrow_move);
}

}  // namespace jumar
