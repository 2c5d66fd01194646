#include "runtime/decoder/step_graph.hpp"

#include <algorithm>
#include <numeric>

#include "messages/plan/archive.hpp"
#include "runtime/decoder/short_sums.hpp"
#include "runtime/ir/ops.hpp"

// A value that differs between tokens gets a new first axis, with a row for each. The others are built as they are.

namespace jumar::decoder {
namespace {

using Vars = std::vector<Var>;

template <class T, class... Kinds>
constexpr bool kIsOneOf = (std::same_as<T, Kinds> || ...);

template <class T>
std::vector<T> prefixed(T first, std::vector<T> rest) {
  rest.insert(rest.begin(), std::move(first));
  return rest;
}

class StepBuilder {
 public:
  StepBuilder(Builder& builder, const TokenGraph& source, const std::map<int, AttentionSite>& sites,
              const std::vector<Recurrence>& recurrences, std::span<const Var> inputs)
      : builder_(builder),
        source_(source),
        graph_(source.graph),
        sites_(sites),
        inputs_(inputs),
        rows_(inputs[kTokens].dim(0)),
        built_(graph_.values.size()),
        per_token_(graph_.values.size()),
        reads_token_(graph_.values.size()),
        is_visited_(graph_.values.size()),
        recurrence_of_(graph_.values.size()),
        next_states_(source.states.size()) {
    const Var key_counts = ops::reshape(ops::slice(inputs[kPlaces], 1, 1, 1), {rows_});
    positions_ = ops::cast(key_counts, DType::I64) - 1.0;
    const Type& token = graph_.type(source.token);
    built_[source.token] = ops::reshape(ops::cast(inputs[kTokens], token.dtype), prefixed(rows_, token.shape));
    per_token_[source.token] = true;
    for (const ValueId input : graph_.inputs) reads_token_[input] = true;
    for (const Node& node : graph_.nodes) {
      const bool reads = std::ranges::any_of(node.inputs, [&](ValueId input) { return reads_token_[input]; });
      for (const ValueId output : node.outputs) reads_token_[output] = reads;
    }
    for (const Recurrence& recurrence : recurrences) {
      for (const ValueId result : recurrence.results) recurrence_of_[result] = &recurrence;
      for (const size_t state : recurrence.states) recurrence_of_[source.states[state].before] = &recurrence;
    }
  }

  Vars build(bool narrows_last_attention) {
    std::vector<Origin>& origins = *builder_.origin_table();
    first_origin_ = static_cast<int>(origins.size());
    origins.insert(origins.end(), graph_.origins->begin(), graph_.origins->end());

    if (narrows_last_attention) narrowed_site_ = last_site_that_appends();
    std::vector<ValueId> for_all_tokens;
    for (const auto& [index, site] : sites_) {
      if (&site == narrowed_site_) {
        for_all_tokens.insert(for_all_tokens.end(), {site.key, site.value});
      } else {
        for_all_tokens.push_back(graph_.nodes[index].outputs[0]);
      }
    }
    for (const TokenGraph::State& state : source_.states) for_all_tokens.push_back(state.before);
    build_all_for(for_all_tokens);
    if (narrowed_site_ != nullptr) wanted_places_ = ops::gather(append(*narrowed_site_), inputs_[kWanted]);
    keep_wanted_rows();
    build_all_for({graph_.outputs[0]});

    const Var logits = ops::cast(rows_of(graph_.outputs[0]), DType::F32);
    Vars outputs = {ops::reshape(logits, {rows_, graph_.type(graph_.outputs[0]).elements()})};
    if (!next_states_.empty()) outputs.push_back(ops::concat(next_states_, 1));
    return outputs;
  }

 private:
  /// Null unless the last layer that mixes tokens is attention to the conversation's own.
  const AttentionSite* last_site_that_appends() const {
    if (sites_.empty() || !source_.states.empty()) return nullptr;
    const AttentionSite& last = sites_.rbegin()->second;
    return last.key >= 0 ? &last : nullptr;
  }

  /// The View that takes rows of a table up to the position, if `node` gathers from it.
  const Node* growing_table_of(const Node& node) const {
    const Node* slice = node.as<Gather>() ? graph_.producer(node.inputs[0]) : nullptr;
    if (slice == nullptr || !slice->as<View>() || !is_bound(slice->op)) return nullptr;
    const bool grows = has_fixed_shape(graph_.type(slice->inputs[0])) && !has_fixed_shape(graph_.type(node.inputs[0]));
    return grows && has_fixed_shape(graph_.type(node.outputs[0])) ? slice : nullptr;
  }

  bool reads_growing_value(const Node& node) const {
    return !std::ranges::all_of(node.inputs, [&](ValueId input) { return has_fixed_shape(graph_.type(input)); });
  }

  /// What the node is built from.
  std::vector<ValueId> operands_of(int index) const {
    const Node& node = graph_.nodes[index];
    if (const auto site = sites_.find(index); site != sites_.end()) {
      std::vector<ValueId> operands = {site->second.query, site->second.key, site->second.value, site->second.sinks};
      std::erase(operands, -1);
      return operands;
    }
    if (const Node* slice = growing_table_of(node)) return {slice->inputs[0], node.inputs[1]};
    if (!reads_growing_value(node)) return node.inputs;
    if (reads_token_[node.outputs[0]]) source_.refuse(node, "it carries state between tokens, and is not attention");
    return {};
  }

  /// What must be built before `value`.
  std::vector<ValueId> sources_of(ValueId value) const {
    if (const Recurrence* recurrence = recurrence_of_[value]) return recurrence->operands;
    const int producer = graph_.values[value].producer;
    return producer < 0 ? std::vector<ValueId>() : operands_of(producer);
  }

  /// Builds `targets`, and whatever they need.
  void build_all_for(const std::vector<ValueId>& targets) {
    std::set<ValueId> needed;
    for (std::vector<ValueId> open = targets; !open.empty();) {
      const ValueId value = open.back();
      open.pop_back();
      if (!is_visited_[value] && needed.insert(value).second)
        std::ranges::copy(sources_of(value), std::back_inserter(open));
    }
    // In the nodes' order, only a recurrence can need what is not built yet. So build_value() never recurses far.
    for (const Node& node : graph_.nodes) {
      for (const ValueId output : node.outputs) {
        if (needed.contains(output)) build_value(output);
      }
    }
    for (const ValueId value : targets) build_value(value);
  }

  void build_value(ValueId value) {
    if (is_visited_[value]) return;
    is_visited_[value] = true;
    const Recurrence* recurrence = recurrence_of_[value];
    const int index = graph_.values[value].producer;
    if (recurrence == nullptr && index < 0) return;
    if (recurrence != nullptr) {
      for (size_t other = 0; other < is_visited_.size(); ++other) {
        if (recurrence_of_[other] == recurrence) is_visited_[other] = true;
      }
    }
    for (const ValueId source : sources_of(value)) build_value(source);
    if (recurrence != nullptr) return recur(*recurrence);

    const Node& node = graph_.nodes[index];
    for (const ValueId output : node.outputs) is_visited_[output] = true;
    take_origins_of(node);
    if (sites_.contains(index)) {
      set_outputs(node, {attend(sites_.at(index))});
    } else {
      add(node);
    }
  }

  void take_origins_of(const Node& node) {
    std::vector<int> origins = node.origins;
    for (int& origin : origins) origin += first_origin_;
    builder_.set_origins(std::move(origins));
  }

  /// After the last attention and recurrence no token affects another, so only those whose logits are wanted go on.
  void keep_wanted_rows() {
    const Var wanted = inputs_[kWanted];
    // The gathers that nothing reads are pruned.
    for (size_t value = 0; value < built_.size(); ++value) {
      if (per_token_[value]) built_[value] = ops::gather(built_[value], wanted);
    }
    positions_ = ops::gather(positions_, wanted);
    rows_ = wanted.dim(0);
  }

  Var var_of(ValueId value) {
    if (!built_[value]) {
      if (!graph_.values[value].constant) fail(ErrorCode::Unsupported, "two of the model's states are too entangled");
      built_[value] = ops::reshape(builder_.constant(graph_.values[value].constant), graph_.type(value).shape);
    }
    return built_[value];
  }

  /// With a first axis that has a row for each token, or one for all.
  Var with_row_axis(ValueId value) { return per_token_[value] ? built_[value] : ops::unsqueeze(var_of(value), {0}); }

  /// With a row for each token.
  Var rows_of(ValueId value) {
    return ops::broadcast_to(with_row_axis(value), prefixed(rows_, graph_.type(value).shape));
  }

  void set_outputs(const Node& node, const Vars& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) set_rows(node.outputs[i], outputs[i]);
  }

  void set_rows(ValueId value, Var rows) {
    const Type& type = graph_.type(value);
    built_[value] = ops::reshape(ops::cast(rows, type.dtype), prefixed(rows_, type.shape));
    per_token_[value] = true;
  }

  /// One of the states of each conversation. They lie side by side in the last input.
  Var first_state(size_t index) const {
    Size start;
    for (const TokenGraph::State& earlier : std::span(source_.states).first(index)) {
      start += graph_.type(earlier.before).elements();
    }
    const Type& type = graph_.type(source_.states[index].before);
    const Var floats = ops::slice(inputs_.back(), 1, start, type.elements());
    return ops::reshape(ops::cast(floats, type.dtype), prefixed(floats.dim(0), type.shape));
  }

  void recur(const Recurrence& recurrence) {
    if (!recurrence.nodes.empty()) take_origins_of(graph_.nodes[recurrence.nodes.front()]);
    const Size conversations = inputs_.back().dim(0);
    Vars states;
    for (const size_t state : recurrence.states) states.push_back(first_state(state));
    Vars operands;
    for (const ValueId operand : recurrence.operands) {
      const Shape tokens = prefixed(floor_div(rows_, conversations), graph_.type(operand).shape);
      operands.push_back(ops::reshape(rows_of(operand), prefixed(conversations, tokens)));
    }
    const Vars outputs = build_recurrence(source_, recurrence, states, operands, first_origin_);
    for (size_t i = 0; i < states.size(); ++i) {
      const size_t state = recurrence.states[i];
      const Size floats = graph_.type(source_.states[state].before).elements();
      next_states_[state] = ops::reshape(ops::cast(outputs[i], DType::F32), {conversations, floats});
    }
    for (size_t i = 0; i < recurrence.results.size(); ++i) set_rows(recurrence.results[i], outputs[states.size() + i]);
  }

  Var heads_of(ValueId value, int64_t heads, int64_t size) {
    return ops::reshape(ops::cast(rows_of(value), DType::F32), {rows_, heads, size});
  }

  Var keys_of(const AttentionSite& site) { return heads_of(site.key, site.attention.key_heads, site.key_size); }
  Var values_of(const AttentionSite& site) { return heads_of(site.value, site.attention.key_heads, site.value_size); }

  /// Stores the site's keys and values. Returns the places, so that whatever reads those comes after it.
  Var append(const AttentionSite& site) {
    const CachedAttention store{.access = CachedAttention::Access::Append,
                                .key_heads = site.attention.key_heads,
                                .stored = site.attention.stored,
                                .page_offset = site.attention.page_offset};
    return builder_.add(store, {inputs_[kCache], inputs_[kPlaces], inputs_[kTable], keys_of(site), values_of(site)},
                        inputs_[kPlaces].type());
  }

  Var attend(const AttentionSite& site) {
    CachedAttention attention = site.attention;
    Vars operands = {inputs_[kCache], inputs_[site.key >= 0 ? kPlaces : kEncoderPlaces], inputs_[kTable],
                     heads_of(site.query, site.heads, site.key_size)};
    if (&site == narrowed_site_) {
      attention.access = CachedAttention::Access::Read;
      operands[kPlaces] = wanted_places_;
    } else if (site.key >= 0) {
      operands.insert(operands.end(), {keys_of(site), values_of(site)});
    }
    if (site.sinks >= 0) {
      if (per_token_[site.sinks]) source_.refuse(*graph_.producer(site.sinks), "a sink depends on the token");
      operands.push_back(ops::reshape(ops::cast(var_of(site.sinks), DType::F32), {site.heads}));
    }
    if (site.attention.has_bias) operands.push_back(builder_.constant(site.bias));
    return builder_.add(attention, operands, {{DType::F32, {rows_, site.heads, site.value_size}}})[0];
  }

  void add(const Node& node) {
    std::vector<Type> types;
    for (const ValueId output : node.outputs) types.push_back(graph_.type(output));
    if (!std::ranges::all_of(types, has_fixed_shape) || node.body) refuse(node);
    if (const Node* slice = growing_table_of(node)) {
      const Dims longest = PositionEvaluator(source_, source_.context_length - 1).shape_of(node.inputs[0]);
      const Var table = ops::view(var_of(slice->inputs[0]), *slice->as<View>(), shape_of(longest));
      if (per_token_[slice->inputs[0]]) refuse(node);
      set_outputs(node, {gather_shared(table, rows_of(node.inputs[1]), node.as<Gather>()->axis)});
    } else if (reads_growing_value(node)) {
      for (const ValueId output : node.outputs) add_from_samples(node, output);
    } else if (!is_bound(node.op) || std::ranges::any_of(node.inputs, [&](ValueId x) { return per_token_[x]; })) {
      set_outputs(node, std::visit([&](const auto& op) { return for_rows(node, op); }, node.op));
    } else {
      Vars operands;
      for (const ValueId input : node.inputs) operands.push_back(var_of(input));
      const Vars outputs = builder_.add(node.op, operands, std::move(types));
      for (size_t i = 0; i < outputs.size(); ++i) built_[node.outputs[i]] = outputs[i];
    }
  }

  /// A value that is drawn from a mask is the same everywhere, or counts the tokens so far.
  void add_from_samples(const Node& node, ValueId value) {
    const std::vector<int64_t> positions = source_.sample_positions();
    const Tensor first = PositionEvaluator(source_, positions[0]).get(value);
    bool is_constant = true;
    bool counts = first.size() == 1;
    for (const int64_t position : positions) {
      const Tensor sample = PositionEvaluator(source_, position).get(value);
      is_constant = is_constant && sample == first;
      counts = counts && sample.number_at(0) - first.number_at(0) == static_cast<double>(position - positions[0]);
    }
    if (is_constant) {
      built_[value] = builder_.constant(first);
    } else if (counts && node.outputs.size() == 1) {
      set_outputs(node, {positions_ + (first.number_at(0) - static_cast<double>(positions[0]))});
    } else {
      refuse(node);
    }
  }

  [[noreturn]] void refuse(const Node& node) const {
    source_.refuse(node, "a generator cannot run its {} for many tokens at once", name_of(node.op));
  }

  /// I64 [rows]: a size at each token's position.
  Var at_positions(const Size& size) {
    const Size offset = size - Size::symbol(TokenGraph::kPosition);
    if (offset.is_constant()) return positions_ + static_cast<double>(offset.value());
    std::vector<int64_t> table;
    for (int64_t position = 0; position < source_.context_length; ++position) {
      const int64_t value = size.evaluate(std::array<int64_t, 2>{position, 1});
      if (value != size.evaluate(std::array<int64_t, 2>{position, 2})) {
        fail(ErrorCode::Unsupported, "the decoder computes with the length of the encoder's input");
      }
      table.push_back(value);
    }
    return ops::gather(builder_.constant(Tensor::of({source_.context_length}, table)), positions_);
  }

  static Var gather_shared(Var data, Var indices, int axis) {
    return ops::move_axis(ops::gather(data, indices, axis), axis, 0);
  }

  /// `op` on operands that have the row axis.
  Vars add_with_rows(const Node& node, Op op, const Vars& operands) {
    std::vector<Type> types;
    for (const ValueId output : node.outputs) {
      types.push_back({graph_.type(output).dtype, prefixed(rows_, graph_.type(output).shape)});
    }
    return builder_.add(std::move(op), operands, std::move(types));
  }

  /// For a primitive whose other operands are parameters that all tokens share.
  Vars add_on_first(const Node& node, Op op) {
    Vars operands = {rows_of(node.inputs[0])};
    for (const ValueId input : std::span(node.inputs).subspan(1)) {
      if (per_token_[input]) refuse(node);
      operands.push_back(var_of(input));
    }
    return add_with_rows(node, std::move(op), operands);
  }

  // One function for each kind of primitive.

  template <class Kind>
  Vars for_rows(const Node& node, Kind op) {
    if constexpr (kIsOneOf<Kind, Unary, Binary, Select, Quantize, Dequantize>) {
      Vars operands;
      for (const ValueId input : node.inputs) operands.push_back(with_row_axis(input));
      return add_with_rows(node, op, operands);
    } else if constexpr (kIsOneOf<Kind, Softmax, Cumulative, TopK>) {
      ++op.axis;
      return add_on_first(node, op);
    } else if constexpr (kIsOneOf<Kind, Cast, Normalize>) {
      return add_on_first(node, op);
    } else {
      refuse(node);
    }
  }

  Vars for_rows(const Node& node, Reshape op) {
    const bool keeps_type = graph_.type(node.inputs[0]).dtype == graph_.type(node.outputs[0]).dtype;
    return keeps_type ? Vars{built_[node.inputs[0]]} : add_on_first(node, op);
  }

  Vars for_rows(const Node& /*node*/, const Sizes& op) {
    Vars columns;
    for (const Size& size : op.values) columns.push_back(ops::unsqueeze(at_positions(size), {1}));
    return {ops::concat(columns, 1)};
  }

  Vars for_rows(const Node& node, Reduce op) {
    for (int& axis : op.axes) ++axis;
    if (has_short_sum(kernel_of(graph_, node))) return {sum_by_halves(built_[node.inputs[0]], op.axes)};
    return add_on_first(node, std::move(op));
  }

  Vars for_rows(const Node& node, const Pad& op) {
    if (!is_bound(op)) refuse(node);
    return add_on_first(node, Pad{prefixed(Size(0), op.before)});
  }

  Vars for_rows(const Node& node, Concat op) {
    Vars parts;
    for (const ValueId input : node.inputs) parts.push_back(rows_of(input));
    return {ops::concat(parts, op.axis + 1)};
  }

  Vars for_rows(const Node& node, View op) {
    Var x = per_token_[node.inputs[0]] ? built_[node.inputs[0]] : Var();
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    for (int axis = 0; axis < std::ssize(op.start); ++axis) {
      if (op.start[axis].is_constant()) continue;
      // It takes the position's row of a table.
      const auto walker = std::ranges::find(op.source, axis);
      if (x || (walker != op.source.end() && shape[walker - op.source.begin()] != 1)) refuse(node);
      x = gather_shared(var_of(node.inputs[0]), ops::unsqueeze(at_positions(op.start[axis]), {1}), axis);
      op.start[axis] = 0;
    }
    for (int& source : op.source) source += source >= 0 ? 1 : 0;
    const View view{prefixed(0, op.source), prefixed(int64_t{1}, op.step), prefixed(Size(0), op.start)};
    return {ops::view(x, view, prefixed(rows_, shape))};
  }

  Vars for_rows(const Node& node, Gather op) {
    const Var data = var_of(node.inputs[0]);
    const Var indices = var_of(node.inputs[1]);
    if (!per_token_[node.inputs[0]]) return {gather_shared(data, indices, op.axis)};
    if (!per_token_[node.inputs[1]]) return {ops::gather(data, indices, op.axis + 1)};

    // Each token picks from its own row, so the rows are laid end to end.
    const Size& length = data.dim(op.axis + 1);
    const Var moved = ops::move_axis(data, op.axis + 1, 1);
    Shape joined(moved.shape().begin() + 1, moved.shape().end());
    joined[0] = rows_ * length;
    const Var size = ops::size_scalar(builder_, length);
    const Var own = ops::reshape(ops::cast(indices, DType::I64), {rows_, graph_.type(node.inputs[1]).elements()});
    const Var starts = ops::iota(builder_, DType::I64, {rows_, 1}) * size;
    const Var picked = ops::gather(ops::reshape(moved, joined), starts + ops::binary(BinaryOp::WrapIndex, own, size));
    return {ops::move_axis(picked, 1, op.axis + 1)};
  }

  Vars for_rows(const Node& node, MatMul op) {
    const ValueId right = node.inputs[1];
    if (!per_token_[right] && graph_.type(right).rank() == 2) return add_on_first(node, op);
    if (node.inputs.size() > 2) refuse(node);
    Dims added(graph_.type(node.inputs[0]).rank() - graph_.type(right).rank());
    std::iota(added.begin(), added.end(), 1);
    return add_with_rows(node, op, {with_row_axis(node.inputs[0]), ops::unsqueeze(with_row_axis(right), added)});
  }

  /// The product of a mixture of experts has tokens along its first axis already.
  Vars for_rows(const Node& node, const HostCall& op) {
    if (op.name != "ExpertMatMul" || per_token_[node.inputs[2]]) refuse(node);
    const auto for_all_tokens = [&](ValueId value) {
      Shape shape = graph_.type(value).shape;
      shape[0] *= rows_;
      return shape;
    };
    const Var x = ops::reshape(rows_of(node.inputs[0]), for_all_tokens(node.inputs[0]));
    const Var chosen = ops::reshape(rows_of(node.inputs[1]), for_all_tokens(node.inputs[1]));
    return {builder_.add(op, {x, chosen, var_of(node.inputs[2])}, {DType::F32, for_all_tokens(node.outputs[0])})};
  }

  Builder& builder_;
  const TokenGraph& source_;
  const Graph& graph_;
  const std::map<int, AttentionSite>& sites_;
  std::span<const Var> inputs_;
  int first_origin_ = 0;  // of the source's, among the builder's
  Size rows_;             // all tokens, or the wanted ones
  Var positions_;         // I64 [rows]
  /// The attention that stores all tokens but computes only the wanted ones, if there is one, and their places.
  const AttentionSite* narrowed_site_ = nullptr;
  Var wanted_places_;
  // By value of the source.
  Vars built_;
  std::vector<bool> per_token_;
  std::vector<bool> reads_token_;  // or the cache; the others depend on the position at most
  std::vector<bool> is_visited_;
  std::vector<const Recurrence*> recurrence_of_;  // for its results and its states

  Vars next_states_;  // F32 [conversations, elements] for each state
};

}  // namespace

Vars build_step(Builder& builder, const TokenGraph& source, const std::map<int, AttentionSite>& sites,
                const std::vector<Recurrence>& recurrences, std::span<const Var> inputs, bool narrows_last_attention) {
  return StepBuilder(builder, source, sites, recurrences, inputs).build(narrows_last_attention);
}

}  // namespace jumar::decoder
