#include "runtime/batch/lengths.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "messages/plan/op_traits.hpp"
#include "messages/plan/tuned.hpp"
#include "messages/values/size_symbols.hpp"
#include "runtime/batch/bounds.hpp"
#include "runtime/ir/flat_axis.hpp"
#include "runtime/passes/padding/demand.hpp"
#include "runtime/passes/padding/margin.hpp"

// The proof compares a request with its padded copy, from the inputs on. A token axis is one whose size is a multiple
// of the length; an index along it, modulo the length, is a position. Each value must be the same in both runs wherever
// all its positions are real, and no output may have a token axis.
//
// Most primitives keep that true by never mixing positions. A sum over positions also needs zeros in the padding, and
// an attention needs a mask that hides it. So the proof tracks the bounds of each value in each of its regions.

namespace jumar {
namespace {

/// A set of axes, with one bit for each.
using Axes = uint64_t;
static_assert(kMaxRank < std::numeric_limits<Axes>::digits);
/// A region of a value is named by the token axes along which it lies in the padding.
constexpr Axes kRealTokens = 0;
/// An attention's mask has two.
constexpr int kMaxTokenAxes = 2;

Axes axis_bit(int axis) { return Axes{1} << axis; }

struct Facts {
  Axes token_axes = 0;
  std::map<Axes, Bounds> regions;
  /// Whether it comes after a mixing of positions, through which a NaN in the padding could reach the real tokens.
  bool may_get_nan_from_padding = false;

  /// Along other axes than its token axes, the value is broadcast.
  const Bounds& in(Axes region) const { return regions.at(region & token_axes); }
};

/// All subsets of at most two axes.
std::vector<Axes> regions_of(Axes token_axes) {
  const Axes highest = std::bit_floor(token_axes);
  return {kRealTokens, highest, token_axes - highest, token_axes};
}

struct Length {
  int symbol;
  Size size = Size::symbol(symbol);

  bool is_in(const Size& other) const { return symbols_in(other).contains(symbol); }
  bool is_in(std::span<const Size> sizes) const {
    return std::ranges::any_of(sizes, [&](const Size& other) { return is_in(other); });
  }

  /// Nothing if the type depends on the length in another way.
  std::optional<Axes> token_axes_of(const Type& type) const {
    if (type.boxed()) return std::nullopt;
    Axes axes = 0;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (!is_in(type.shape[axis])) continue;
      const std::optional<Size> sequences = type.shape[axis].divided_exactly(size);
      if (!sequences || is_in(*sequences)) return std::nullopt;
      axes |= axis_bit(axis);
    }
    if (std::popcount(axes) > kMaxTokenAxes) return std::nullopt;
    return axes;
  }
};

/// What a node gives in one region of its result.
struct Verdict {
  bool ignores_padding = false;
  Bounds bounds;
};

/// It has one overload for each primitive that may read or give tokens.
struct Judge {
  const Graph& graph;
  const Node& node;
  const Length& length;
  std::vector<const Facts*> operands;
  Axes token_axes;  // the result's
  Axes region;

  const Type& input(size_t index) const { return graph.type(node.inputs[index]); }
  const Type& output() const { return graph.type(node.outputs[0]); }
  Axes axes_of(size_t index) const { return operands[index]->token_axes; }
  bool has_tokens_along(int axis) const { return length.is_in(input(0).shape[axis]); }
  bool only_first_has_tokens() const {
    return std::ranges::none_of(std::span(operands).subspan(1), &Facts::token_axes);
  }

  bool mixes_float_positions() const {
    const bool sums_tokens = std::holds_alternative<Reduce>(node.op) && axes_of(0) != token_axes;
    return std::holds_alternative<Attention>(node.op) || (sums_tokens && is_float(input(0).dtype));
  }

  /// For a primitive that gives finite results from finite operands.
  Bounds finite_if_operands_are() const {
    const auto is_finite_here = [&](const Facts* operand) { return is_finite(operand->in(region)); };
    return std::ranges::all_of(operands, is_finite_here) ? kAnyFinite : bounds_of_type(output().dtype);
  }

  Verdict operator()(const Sizes& op) const { return {!length.is_in(op.values), bounds_of_type(output().dtype)}; }

  Verdict operator()(const Iota& op) const {
    const Size& size = output().shape[op.axis];
    const bool may_wrap = is_integer(output().dtype) && output().dtype != DType::I64;
    return {size == length.size || !length.is_in(size), may_wrap ? kAnyFinite : Interval{0, kAnyFinite.high}};
  }

  /// Each token axis must keep its place in memory.
  Verdict operator()(const Reshape& /*op*/) const {
    if (input(0).dtype != output().dtype || std::popcount(axes_of(0)) != std::popcount(token_axes)) {
      return {axes_of(0) == 0 && token_axes == 0};
    }
    Axes source_region = 0;
    for (Axes from = axes_of(0), to = token_axes; to != 0;) {
      const int source = std::countr_zero(from);
      const int axis = std::countr_zero(to);
      if (FlatAxis::of(input(0).shape, source).stride != FlatAxis::of(output().shape, axis).stride) return {};
      if (region & axis_bit(axis)) source_region |= axis_bit(source);
      from -= axis_bit(source);
      to -= axis_bit(axis);
    }
    return {true, operands[0]->in(source_region)};
  }

  /// It may take all of a token axis, some positions that are counted from the first, or the start of a table.
  Verdict operator()(const View& op) const {
    if (length.is_in(op.start)) return {};
    Axes source_region = 0;
    Axes taken_whole = 0;
    for (int axis = 0; axis < output().rank(); ++axis) {
      const int source = op.source[axis];
      const Size& size = output().shape[axis];
      if (source < 0 || !length.is_in(size)) continue;
      if (!has_tokens_along(source)) {
        if (size != length.size) return {};
        continue;
      }
      if (op.step[axis] != 1 || op.start[source] != 0 || size != input(0).shape[source]) return {};
      taken_whole |= axis_bit(source);
      if (region & axis_bit(axis)) source_region |= axis_bit(source);
    }
    for (int source = 0; source < input(0).rank(); ++source) {
      const bool is_sliced = has_tokens_along(source) && (taken_whole & axis_bit(source)) == 0;
      if (is_sliced && input(0).shape[source] != length.size) return {};
    }
    return {true, operands[0]->in(source_region)};
  }

  Verdict operator()(const Concat& op) const {
    Bounds bounds = operands[0]->in(region);
    for (const Facts* part : operands) bounds = hull(bounds, part->in(region));
    return {!length.is_in(output().shape[op.axis]), bounds};
  }

  Verdict operator()(const Gather& /*op*/) const { return {axes_of(0) == 0, operands[0]->in(kRealTokens)}; }

  Verdict operator()(const Reduce& op) const {
    const Axes reduced = axes_of(0) - token_axes;
    if (reduced == 0) return {true, finite_if_operands_are()};
    const bool sums_one_sequence = op.op == ReduceOp::Sum && token_axes == 0 && std::has_single_bit(reduced) &&
                                   input(0).shape[std::countr_zero(reduced)] == length.size;
    return {sums_one_sequence && operands[0]->in(reduced) == Interval{0, 0}, finite_if_operands_are()};
  }

  /// Going forwards, it meets the padding only after the real tokens.
  Verdict operator()(const Cumulative& op) const {
    const bool goes_along_one_sequence = !op.reverse && input(0).shape[op.axis] == length.size;
    return {goes_along_one_sequence || !has_tokens_along(op.axis), bounds_of_type(output().dtype)};
  }

  Verdict operator()(const Softmax& op) const { return {!has_tokens_along(op.axis), finite_if_operands_are()}; }

  Verdict operator()(const Normalize& op) const {
    return {!has_tokens_along(input(0).rank() - 1), op.epsilon > 0 ? finite_if_operands_are() : Bounds()};
  }

  Verdict operator()(const MatMul& /*op*/) const {
    return {only_first_has_tokens() && !has_tokens_along(input(0).rank() - 1), finite_if_operands_are()};
  }

  Verdict operator()(const Attention& /*op*/) const {
    const int rank = output().rank();
    const Axes queries = axis_bit(rank - 2);
    const Axes keys = axis_bit(rank - 1);
    if (operands.size() <= padding::kMaskInput || (axes_of(0) | token_axes | queries) != queries) return {};
    for (const size_t index : {1, 2}) {
      const bool holds_one_sequence = axes_of(index) == queries && input(index).shape[rank - 2] == length.size;
      if (!holds_one_sequence || !is_finite(operands[index]->in(queries))) return {};
    }
    const Facts& mask = *operands[padding::kMaskInput];
    const Bounds& real_keys = mask.in(region);
    const Bounds& padded_keys = mask.in(region | keys);
    const bool hides_padding = real_keys && padded_keys && is_finite(real_keys) &&
                               real_keys->low - padded_keys->high >= padding::kBeyondAnyScore;
    // A padded query may see any key, as long as its result is finite.
    const bool is_result_finite = is_finite(real_keys) && padded_keys && padded_keys->high <= kAnyFinite.high &&
                                  is_finite(operands[0]->in(region)) && is_finite(operands[1]->in(kRealTokens)) &&
                                  is_finite(operands[2]->in(kRealTokens));
    return {hides_padding || region != kRealTokens, is_result_finite ? kAnyFinite : Bounds()};
  }

  Verdict operator()(const auto& /*op*/) const {
    if (!has_trait(node.op, Trait::Elementwise)) return {};
    std::vector<Bounds> bounds;
    for (const Facts* operand : operands) bounds.push_back(operand->in(region));
    return {true, bounds_of_elementwise(node.op, bounds, output().dtype)};
  }
};

/// Adds the facts of the node's results. Returns false if padding may change them.
bool prove_node(const Graph& graph, const Node& node, const Length& length, std::vector<Facts>& facts) {
  if (node.outputs.size() != 1) return false;
  const std::optional<Axes> token_axes = length.token_axes_of(graph.type(node.outputs[0]));
  if (!token_axes) return false;
  Judge judge{graph, node, length, {}, *token_axes, kRealTokens};
  for (const ValueId input : node.inputs) judge.operands.push_back(&facts[input]);
  Facts result{*token_axes};
  result.may_get_nan_from_padding =
      judge.mixes_float_positions() || std::ranges::any_of(judge.operands, &Facts::may_get_nan_from_padding);
  // The batcher must see such a NaN in the outputs, and a comparison or an integer would hide it.
  if (result.may_get_nan_from_padding && !is_float(judge.output().dtype)) return false;
  for (const Axes region : regions_of(*token_axes)) {
    judge.region = region;
    const Verdict verdict = std::visit(judge, node.op);
    if (!verdict.ignores_padding) return false;
    result.regions[region] = verdict.bounds;
  }
  facts[node.outputs[0]] = std::move(result);
  return true;
}

bool acts_as_mask(const Graph& graph, ValueId mask, const Length& length) {
  const Axes positions = axis_bit(1);
  std::vector<Facts> facts(graph.values.size());
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
    if (graph.values[value].constant) facts[value].regions[kRealTokens] = bounds_of_constant(Var::of(graph, value));
  }
  for (const ValueId input : graph.inputs) {
    const Interval real = input == mask ? Interval{1, 1} : bounds_of_type(graph.type(input).dtype).value_or(kAnyFinite);
    facts[input] = {positions, {{kRealTokens, real}, {positions, Interval{0, 0}}}};
  }
  return std::ranges::all_of(graph.nodes, [&](const Node& node) { return prove_node(graph, node, length, facts); });
}

}  // namespace

std::optional<int> find_length_mask(const TracedSlice& slice) {
  const Graph& graph = slice.graph;
  if (graph.inputs.empty() || graph.type(graph.inputs[0]).rank() < 2) return std::nullopt;
  const std::optional<int> symbol = graph.type(graph.inputs[0]).shape[1].as_symbol();
  if (!symbol) return std::nullopt;
  const Length length{*symbol};
  const auto can_be_padded = [&](ValueId input) {
    const Type& type = graph.type(input);
    return length.token_axes_of(type) == axis_bit(1) && type.shape[1] == length.size;
  };
  const auto has_tokens = [&](ValueId output) { return length.is_in(graph.type(output).shape); };
  if (!std::ranges::all_of(graph.inputs, can_be_padded) || std::ranges::any_of(graph.outputs, has_tokens)) {
    return std::nullopt;
  }
  for (int index = 0; index < std::ssize(graph.inputs); ++index) {
    if (acts_as_mask(graph, graph.inputs[index], length)) return index;
  }
  return std::nullopt;
}

bool skips_padding(const Plan& plan) {
  return std::ranges::any_of(plan.kernels, [](const Kernel& kernel) {
    const auto* tuned = std::get_if<Tuned>(&kernel.op);
    const auto* matmul = tuned ? std::get_if<PackedConv>(&tuned->kernel->work) : nullptr;
    return matmul && matmul->tokens != Tokens::All;
  });
}

}  // namespace jumar
