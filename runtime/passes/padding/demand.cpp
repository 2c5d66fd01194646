#include "runtime/passes/padding/demand.hpp"

#include <algorithm>

#include "runtime/ir/flat_axis.hpp"
#include "runtime/passes/padding/margin.hpp"
#include "runtime/passes/tune/passes.hpp"

namespace jumar::padding {
namespace {

using tuning::work_of;

/// Where a value's tokens lie in it. A batch that is fixed at one sequence has no axis of sequences.
struct TokenAxes {
  std::optional<FlatAxis> sequences;
  FlatAxis positions;

  bool operator==(const TokenAxes&) const = default;
};

/// What is needed of a value: its live tokens along these axes, or else all of it.
using Demand = std::optional<TokenAxes>;

const PackedConv* matmul_of(const Node& node) {
  const auto* work = work_of<PackedConv>(&node);
  return work && work->kernel.empty() && work->groups == 1 ? work : nullptr;
}

/// As trace_back, but it also knows the Tuned matmuls.
std::optional<OperandAxes> trace_through(const Graph& graph, const Node& node, const FlatAxis& axis) {
  const Tail* tail = matmul_of(node) ? &matmul_of(node)->tail : nullptr;
  if (const auto* blocked = work_of<BlockedMatMul>(&node)) tail = &blocked->tail;
  if (!tail) return trace_back(graph, node, axis);
  const std::optional<Size> rows = axis.stride.divided_exactly(graph.type(node.outputs[0]).shape.back());
  if (!rows) return std::nullopt;
  OperandAxes operands(node.inputs.size());
  operands.front() = {*rows * graph.type(node.inputs[0]).shape.back(), axis.size};
  if (tail->residual) operands.back() = axis;
  return operands;
}

/// Marks the values that depend on a result of a node that passes `test`, which gets the node's index.
std::vector<bool> values_after(const Graph& graph, const std::function<bool(int)>& test) {
  std::vector<bool> after(graph.values.size());
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const bool marked = test(index) || std::ranges::any_of(node.inputs, [&](ValueId input) { return after[input]; });
    for (const ValueId output : node.outputs) after[output] = marked;
  }
  return after;
}

/// Marks the values that differ between requests of the same sizes.
std::vector<bool> values_after_inputs(const Graph& graph) {
  const auto is_input = [&](ValueId value) { return !graph.producer(value) && !graph.values[value].constant; };
  std::vector<bool> after =
      values_after(graph, [&](int index) { return std::ranges::any_of(graph.nodes[index].inputs, is_input); });
  for (const ValueId input : graph.inputs) after[input] = true;
  return after;
}

class Analysis {
 public:
  Analysis(const Graph& graph, Batch batch)
      : graph_(graph),
        batch_(std::move(batch)),
        after_products_(
            values_after(graph, [&](int index) { return is_any<Tuned, Attention>(graph.nodes[index].op); })),
        demands_(graph.values.size()),
        is_read_(graph.values.size()) {}

  /// Works out what is needed of each value, from the outputs back. The `unhiding` attentions need all their keys.
  void find_demands(const std::set<int>& unhiding) {
    for (const ValueId output : graph_.outputs) need(output, std::nullopt);
    for (int index = static_cast<int>(graph_.nodes.size()) - 1; index >= 0; --index) {
      const Node& node = graph_.nodes[index];
      std::vector<Demand> operands = demands_on_operands(node);
      if (may_hide_keys(node) && !unhiding.contains(index)) {
        hiding_.insert(index);
        operands = demands_on_attention(node);
      } else if (std::ranges::none_of(operands, &Demand::has_value)) {
        if (const std::optional<Exit> exit = exit_at(node)) {
          exits_[index] = *exit;
          operands[exit->tokens] = in_rows(graph_.type(node.inputs[exit->tokens]));
        }
      }
      for (size_t operand = 0; operand < operands.size(); ++operand) need(node.inputs[operand], operands[operand]);
    }
  }

  /// Chooses the kernels that skip tokens, from the inputs on. It leaves the margins out.
  std::optional<Skipping> choose_kernels() const {
    Skipping skipping{batch_};
    const std::vector<std::vector<int>> consumers = consumers_of(graph_);
    const std::vector<bool> after_skipping = values_after(graph_, [&](int index) { return skips_rows(index); });
    // The values whose dead tokens are no longer the model's.
    std::vector<bool> partial(graph_.values.size());
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      const bool reads_partial = std::ranges::any_of(node.inputs, [&](ValueId input) { return partial[input]; });
      if (skips_rows(index)) {
        skipping.kernels[index] = tokens_for(node.outputs[0], consumers);
        if (!after_skipping[node.inputs[0]]) skipping.entries.insert(node.inputs[0]);
      } else if (hiding_.contains(index) && (partial[node.inputs[1]] || partial[node.inputs[2]])) {
        // Keys or values from elsewhere have no entry, so a NaN among their padding would be lost.
        if (!partial[node.inputs[1]] || !partial[node.inputs[2]]) return std::nullopt;
        skipping.kernels[index] = skips_queries(node) ? tokens_for(node.outputs[0], consumers) : Tokens::All;
      } else if (!reads_partial) {
        continue;
      } else if (exits_.contains(index)) {
        skipping.exits[index] = exits_.at(index);
      }
      partial[node.outputs[0]] = demands_[node.outputs[0]].has_value() && !exits_.contains(index);
    }
    return skipping;
  }

 private:
  void need(ValueId value, const Demand& demand) {
    demands_[value] = !is_read_[value] || demands_[value] == demand ? demand : std::nullopt;
    is_read_[value] = true;
  }

  TokenAxes with_strides(const Size& sequence_stride, const Size& position_stride) const {
    TokenAxes axes{.positions = {position_stride, batch_.length}};
    if (batch_.sequences != 1) axes.sequences = {sequence_stride, batch_.sequences};
    return axes;
  }

  /// The tokens of a value in which each token is one stretch of memory, in the order of the batch.
  Demand in_rows(const Type& type) const {
    const std::optional<Size> width = type.elements().divided_exactly(batch_.sequences * batch_.length);
    return width ? Demand(with_strides(*width * batch_.length, *width)) : std::nullopt;
  }

  /// The tokens of an attention's operand or result.
  Demand in_heads(ValueId value) const {
    const Shape& shape = graph_.type(value).shape;
    if (shape.size() < 3 || shape[0] != batch_.sequences || shape[shape.size() - 2] != batch_.length) return {};
    return with_strides(FlatAxis::of(shape, 0).stride, shape.back());
  }

  std::vector<Demand> demands_on_operands(const Node& node) const {
    std::vector<Demand> operands(node.inputs.size());
    if (node.outputs.size() != 1 || !demands_[node.outputs[0]]) return operands;
    const TokenAxes& result = *demands_[node.outputs[0]];
    const std::optional<OperandAxes> positions = trace_through(graph_, node, result.positions);
    const std::optional<OperandAxes> sequences =
        result.sequences ? trace_through(graph_, node, *result.sequences) : OperandAxes(operands.size());
    if (!positions || !sequences) return operands;
    for (size_t index = 0; index < operands.size(); ++index) {
      const bool has_both_axes = (*positions)[index] && (*sequences)[index].has_value() == result.sequences.has_value();
      if (has_both_axes) operands[index] = TokenAxes{(*sequences)[index], *(*positions)[index]};
    }
    return operands;
  }

  bool may_hide_keys(const Node& node) const {
    if (!node.as<Attention>() || node.inputs.size() <= kMaskInput || after_products_[node.inputs[kMaskInput]]) {
      return false;
    }
    const Shape& mask = graph_.type(node.inputs[kMaskInput]).shape;
    const Type& result = graph_.type(node.outputs[0]);
    return tuning::computes_in_f32(result.dtype) && result.shape[0] == batch_.sequences &&
           mask.back() == batch_.length && in_heads(node.inputs[1]) && in_heads(node.inputs[2]);
  }

  bool skips_queries(const Node& attention) const {
    const ValueId result = attention.outputs[0];
    return demands_[result] && demands_[result] == in_heads(result);
  }

  std::vector<Demand> demands_on_attention(const Node& node) const {
    const Demand queries = skips_queries(node) ? in_heads(node.inputs[0]) : std::nullopt;
    return {queries, in_heads(node.inputs[1]), in_heads(node.inputs[2]), std::nullopt};
  }

  bool starts_with_batch(ValueId value) const {
    const Shape& shape = graph_.type(value).shape;
    return shape.size() >= 2 && shape[0] == batch_.sequences && shape[1] == batch_.length;
  }

  std::optional<Exit> exit_at(const Node& node) const {
    const auto holds_tokens = [&](size_t input) {
      return after_products_[node.inputs[input]] && starts_with_batch(node.inputs[input]);
    };
    const auto can_decide = [&](size_t input) {
      return !after_products_[node.inputs[input]] && starts_with_batch(node.inputs[input]);
    };
    if (const auto* view = node.as<View>(); view && holds_tokens(0)) {
      const auto walker = std::ranges::find(view->source, 1) - view->source.begin();
      const bool takes_one = walker == std::ssize(view->source) || graph_.type(node.outputs[0]).shape[walker] == 1;
      if (takes_one) return Exit{0};
    }
    if (const auto* gather = node.as<Gather>(); gather && after_products_[node.inputs[0]]) {
      const bool takes_tokens = gather->axis == 0 && graph_.type(node.inputs[0]).shape[0] == tokens();
      if (takes_tokens && !after_products_[node.inputs[1]]) return Exit{0, 1};
    }
    if (node.as<Binary>() && node.as<Binary>()->op == BinaryOp::Mul) {
      if (holds_tokens(0) && can_decide(1)) return Exit{0, 1};
      if (holds_tokens(1) && can_decide(0)) return Exit{1, 0};
    }
    if (node.as<Select>() && can_decide(0)) {
      if (holds_tokens(1)) return Exit{1, 0};
      if (holds_tokens(2)) return Exit{2, 0};
    }
    return std::nullopt;
  }

  Size tokens() const { return batch_.sequences * batch_.length; }

  bool skips_rows(int index) const {
    const Node& node = graph_.nodes[index];
    if (!matmul_of(node) || !demands_[node.outputs[0]]) return false;
    const Type& result = graph_.type(node.outputs[0]);
    return demands_[node.outputs[0]] == in_rows(result) && result.elements() == tokens() * result.shape.back();
  }

  /// Dead tokens need no values if no kernel reads them. Vector work reads all, and may be slow on stray bits.
  Tokens tokens_for(ValueId result, const std::vector<std::vector<int>>& consumers) const {
    for (const int reader : consumers[result]) {
      const Node& node = graph_.nodes[reader];
      if (skips_rows(reader) || hiding_.contains(reader) || (node.as<View>() && exits_.contains(reader))) continue;
      if (!is_any<View, Reshape>(node.op) || tokens_for(node.outputs[0], consumers) != Tokens::InSpans) {
        return Tokens::InSpansElseZero;
      }
    }
    return Tokens::InSpans;
  }

  const Graph& graph_;
  Batch batch_;
  std::vector<bool> after_products_;  // the others can be computed before any kernel that skips tokens
  std::vector<Demand> demands_;
  std::vector<bool> is_read_;
  std::set<int> hiding_;  // the attentions that need only the keys that their masks show
  std::map<int, Exit> exits_;
};

/// The batch of the first attention whose mask comes from the request. Other masks, such as a causal one or a bias for
/// positions, mark no padding.
std::optional<Batch> masked_batch(const Graph& graph) {
  const std::vector<bool> varies = values_after_inputs(graph);
  for (const Node& node : graph.nodes) {
    if (!node.as<Attention>() || node.inputs.size() <= kMaskInput || !varies[node.inputs[kMaskInput]]) continue;
    const Shape& keys = graph.type(node.inputs[1]).shape;
    if (keys.size() < 3 || keys[0] == 0) continue;
    const Size& length = keys[keys.size() - 2];
    if (length != 0 && length != 1) return Batch{keys[0], length};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Skipping> find_skipping(const Graph& graph, const PassContext& context) {
  const std::optional<Batch> batch = masked_batch(graph);
  if (!batch) return std::nullopt;
  // A margin may take a pass over the weights, so only the attentions that would skip keys are asked for one. If some
  // have none, the analysis runs again without them.
  std::set<int> unhiding;
  std::map<int, std::optional<double>> margins;
  while (true) {
    Analysis analysis(graph, *batch);
    analysis.find_demands(unhiding);
    std::optional<Skipping> skipping = analysis.choose_kernels();
    if (!skipping) return std::nullopt;
    const size_t known_unhiding = unhiding.size();
    for (const auto& [index, tokens] : skipping->kernels) {
      if (!graph.nodes[index].as<Attention>()) continue;
      if (!margins.contains(index)) margins[index] = hiding_margin(graph, graph.nodes[index], context);
      if (margins[index]) {
        skipping->margins[index] = *margins[index];
      } else {
        unhiding.insert(index);
      }
    }
    if (unhiding.size() == known_unhiding) return skipping->margins.empty() ? std::nullopt : skipping;
  }
}

}  // namespace jumar::padding
