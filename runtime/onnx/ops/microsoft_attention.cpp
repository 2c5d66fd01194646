#include <array>
#include <cmath>

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/heads.hpp"
#include "runtime/onnx/ops/idioms.hpp"
#include "runtime/onnx/ops/kv_cache.hpp"
#include "runtime/onnx/ops/microsoft_quantized.hpp"

// The multi-head attention operators that ONNX Runtime's optimiser writes.

namespace jumar::frontend {
namespace {

using namespace ops;

/// Which keys are not padding. The mask holds flags [batch, keys] or [batch, queries, keys], or it is a list that
/// starts with each entry's number of keys. A list of twice the batch's size goes on with each entry's first key.
Var unpadded_keys(Context& node, Var mask, const Size& batch, const Size& keys) {
  if (mask.rank() == 2) return unsqueeze(binary(BinaryOp::Less, 0.0, mask), {1, 2});
  if (mask.rank() == 3) return unsqueeze(binary(BinaryOp::Less, 0.0, mask), {1});
  refuse_if(mask.rank() != 1, "a mask of this rank");
  Symbols& symbols = node.symbols();
  const Var position = iota(node.builder(), mask.dtype(), {keys});
  const auto per_entry = [&](const Size& first) { return along(slice(mask, 0, first, batch), 0, 4); };
  // The longest form goes on with offsets into a packed batch, which say nothing more.
  if (symbols.equal(mask.dim(0), batch) || symbols.equal(mask.dim(0), 3 * batch + 2)) {
    return less(position, per_entry(0));
  }
  require(symbols.equal(mask.dim(0), 2 * batch), "the mask's length does not fit the batch");
  return binary(BinaryOp::And, less(position, per_entry(0)), binary(BinaryOp::LessOrEqual, per_entry(batch), position));
}

/// The inputs that Attention, QAttention and MultiHeadAttention share. All but the first three may be null.
struct MultiHeadInputs {
  Var queries;
  KeysAndValues fresh;
  KeysAndValues past;
  Var past_length;  // given if the past is a buffer with room for the new rows
  Var padding_mask;
  Var bias;
};

AttentionStep multi_head_step(Context& node, const MultiHeadInputs& inputs) {
  Builder& builder = node.builder();
  AttentionStep step = {.queries = inputs.queries,
                        .fresh = inputs.fresh,
                        .past = inputs.past,
                        .bias = inputs.bias ? widened(inputs.bias) : Var(),
                        .bias_may_hide = static_cast<bool>(inputs.bias),
                        .scale = scale_or_default(node, inputs.queries)};
  const Size queries = inputs.queries.dim(2);
  const Size fresh_keys = inputs.fresh.keys.dim(2);
  Size past_keys = inputs.past.keys ? inputs.past.keys.dim(2) : 0;
  if (inputs.past.keys && inputs.past_length) {
    const Size capacity = past_keys;
    past_keys = node.size(inputs.past_length);
    require(
        node.symbols().less_or_equal(0, past_keys) && node.symbols().less_or_equal(past_keys + fresh_keys, capacity),
        "the past has no room for the new keys after past_sequence_length");
    step.layout = CacheLayout::Buffer;
    step.starts = sizes(builder, {past_keys});
  }
  step.total = past_keys + fresh_keys;

  // Padding is not hidden, but gets a finite penalty. So a query that sees only padding still attends to it.
  const float penalty = node.real("mask_filter_value", -10000);
  if (inputs.padding_mask) {
    const DType dtype = working_type(inputs.queries);
    const Var unpadded = unpadded_keys(node, inputs.padding_mask, inputs.queries.dim(0), step.total);
    step.bias = plus(select(unpadded, scalar(builder, dtype, 0), scalar(builder, dtype, penalty)), step.bias);
    if (std::isinf(penalty)) step.bias_may_hide = true;
  }

  step.causal = node.flag("unidirectional");
  if (step.causal && node.symbols().less(queries, fresh_keys)) {
    // ONNX Runtime puts the first query at the first new key, and never masks the last query.
    const Var query = positions(builder, queries, 2, 4);
    const Var key = positions(builder, step.total, 3, 4);
    step.causal = false;
    step.visible = binary(BinaryOp::Or, binary(BinaryOp::LessOrEqual, key, query + size_scalar(builder, past_keys)),
                          equal(query, size_scalar(builder, queries - 1)));
  }
  return step;
}

/// Attends with the queries, keys and values that lie side by side in `projected`. Gives the output and the present,
/// which like `past` is [2, batch, heads, length, size]. `inputs` brings the masks.
std::vector<Var> attend_projected(Context& node, Var projected, Var past, MultiHeadInputs inputs) {
  refuse_if(node.flag("do_rotary"), "do_rotary");
  refuse_if(node.flag("past_present_share_buffer"), "past_present_share_buffer");
  node.ignore("rotary_embedding_dim");
  Shape widths = shape_of(node.integers("qkv_hidden_sizes"));
  if (widths.empty()) widths.assign(3, floor_div(projected.dim(-1), 3));
  require(widths.size() == 3 && widths[0] == widths[1] && node.symbols().less(0, min(widths[0], widths[2])) &&
              node.symbols().equal(widths[0] + widths[1] + widths[2], projected.dim(-1)),
          "the weights do not split into a query, key and value");
  const auto part = [&](int64_t index) {
    return split_heads(slice(projected, -1, widths[0] * index, widths[index]), head_count(node));
  };
  inputs.queries = part(0);
  inputs.fresh = {part(1), part(2)};
  if (past) inputs.past = {element_at(past, 0, 0), element_at(past, 0, 1)};

  const Attended result = attend(multi_head_step(node, inputs));
  if (!node.wants_output(1)) return {merge_heads(result.output)};
  const Var present = concat({unsqueeze(result.present.keys, {0}), unsqueeze(result.present.values, {0})}, 0);
  return {merge_heads(result.output), present};
}

std::vector<Var> projected_attention(Context& node) {
  const Var projected = plus(matmul(node.input(0), node.input(1)), node.optional_input(2));
  node.optional_input(6);  // past_sequence_length means nothing without past_present_share_buffer
  return attend_projected(node, projected, node.optional_input(4),
                          {.padding_mask = node.optional_input(3), .bias = node.optional_input(5)});
}

std::vector<Var> quantized_attention(Context& node) {
  const Var bias = node.input(2);
  const Var scale = widened(node.input(3)) * widened(node.input(4));
  const Var product =
      scaled_integer_matmul(node, node.input(0), node.input(1), node.optional_input(6), node.optional_input(7), scale);
  return attend_projected(node, cast(product + widened(bias), bias.dtype()), node.optional_input(8),
                          {.padding_mask = node.optional_input(5)});
}

/// MultiHeadAttention's queries, keys and values, split into heads and with their bias.
std::array<Var, 3> multi_head_operands(Context& node) {
  const int64_t heads = head_count(node);
  const Var bias = with_rank(node.optional_input(3), 1, "the bias");
  std::array<Var, 3> parts = {node.input(0), node.optional_input(1), node.optional_input(2)};
  // The query may hold all three, or the key both itself and the value, as [batch, length, heads, parts, size].
  int first_packed = 3;
  if (!parts[2]) first_packed = 1;
  if (!parts[1]) first_packed = 0;
  const Var packed = first_packed < 3 ? with_rank(parts[first_packed], 5, "a packed input") : Var();

  Size bias_offset;
  for (int i = 0; i < 3; ++i) {
    if (i >= first_packed) {
      parts[i] = swap_axes(element_at(packed, 3, i - first_packed), 1, 2);
    } else if (parts[i].rank() == 4) {
      continue;  // A key or value that comes split into heads is a cached one, and has had its bias.
    } else {
      parts[i] = split_heads(parts[i], heads);
    }
    if (!bias) continue;
    const Size width = parts[i].dim(3) * heads;
    require(node.symbols().less_or_equal(bias_offset + width, bias.dim(0)), "the bias is too short");
    parts[i] = parts[i] + reshape(slice(bias, 0, bias_offset, width), {heads, 1, parts[i].dim(3)});
    bias_offset += width;
  }
  return parts;
}

/// The past that each beam of a beam search has. `origins` is [batch, beams, capacity], and names the beam whose
/// part of `past` holds each row. Only the first `used` of each list mean anything.
Var follow_beams(Var past, Var origins, Var used) {
  Builder& builder = *past.builder;
  with_rank(past, 4, "the past");
  const Shape by_beam = {with_rank(origins, 3, "cache_indirection").dim(0), origins.dim(1), past.dim(1), past.dim(2)};
  require(builder.symbols().equal(by_beam[0] * by_beam[1], past.dim(0)), "cache_indirection does not fit the batch");
  const auto index = [&](int axis) { return positions(builder, by_beam[axis], axis, 4); };
  const auto size = [&](int axis) { return size_scalar(builder, by_beam[axis]); };
  const Var named = select(less(index(3), used), unsqueeze(cast(origins, DType::I64), {2}), index(1));
  const Var beam = binary(BinaryOp::WrapIndex, named, size(1));
  const Var rows = ((index(0) * size(1) + beam) * size(2) + index(2)) * size(3) + index(3);
  return reshape(gather(reshape(past, {product(by_beam), past.dim(3)}), rows), past.shape());
}

std::vector<Var> multi_head_attention(Context& node) {
  const auto [queries, keys, values] = multi_head_operands(node);
  AttentionStep step = multi_head_step(node, {.queries = queries,
                                              .fresh = {keys, values},
                                              .past = {node.optional_input(6), node.optional_input(7)},
                                              .past_length = node.optional_input(8),
                                              .padding_mask = node.optional_input(4),
                                              .bias = node.optional_input(5)});
  if (node.wants_output(3)) step.wanted_scores = ScoreStage::Masked;

  // Beams part only once tokens come one at a time. They change what is read, and not what is stored.
  const Var origins = node.optional_input(9);
  const bool follows_beams = origins && step.layout == CacheLayout::Buffer && node.symbols().equal(queries.dim(2), 1);
  KeysAndValues stored;
  if (follows_beams) {
    stored = update_cache(step).present;
    step.past = {follow_beams(step.past.keys, origins, step.starts),
                 follow_beams(step.past.values, origins, step.starts)};
  }
  const Attended result = attend(step);
  if (!follows_beams) stored = result.present;
  return {merge_heads(result.output), stored.keys, stored.values, result.scores};
}

}  // namespace

void add_microsoft_attention(Registry& registry) {
  constexpr std::string_view kNote = "Without `do_rotary`, a shared past buffer or a rank-4 mask.";
  registry.add("com.microsoft.Attention", 1, projected_attention, kNote);
  registry.add("com.microsoft.QAttention", 1, quantized_attention, kNote);
  registry.add("com.microsoft.MultiHeadAttention", 1, multi_head_attention);
}

}  // namespace jumar::frontend
