#include <limits>

#include "runtime/onnx/ops/apply.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/heads.hpp"
#include "runtime/onnx/ops/idioms.hpp"
#include "runtime/onnx/ops/microsoft_quantized.hpp"

// The attention operators that ONNX Runtime's tools write.

namespace jumar::frontend {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

int64_t head_count(Context& node, std::string_view name = "num_heads") {
  const int64_t heads = node.integer(name);
  require(heads > 0, "{} must be positive", name);
  return heads;
}

float scale_of(Context& node, Var q) {
  const float scale = node.real("scale", 0);
  return scale != 0 ? scale : default_scale(q);
}

Var additive_mask(Var allowed, DType dtype, double penalty) {
  return ops::select(allowed, ops::scalar(*allowed.builder, dtype, 0), ops::scalar(*allowed.builder, dtype, penalty));
}

/// Which keys count, from lengths [B], ends and then starts [2B], or flags [B, T] or [B, S, T].
Var allowed_keys(Context& node, Var mask, const Size& batch, const Size& keys) {
  if (mask.rank() == 2) return ops::unsqueeze(ops::binary(BinaryOp::Less, 0.0, mask), {1, 2});
  if (mask.rank() == 3) return ops::unsqueeze(ops::binary(BinaryOp::Less, 0.0, mask), {1});
  refuse_if(mask.rank() != 1, "a mask of this rank");
  const Var position = ops::iota(node.builder(), mask.dtype(), {keys});
  auto per_row = [&](const Size& first) { return ops::reshape(ops::slice(mask, 0, first, batch), {batch, 1, 1, 1}); };
  if (node.symbols().equal(mask.dim(0), batch)) return ops::binary(BinaryOp::Less, position, per_row(0));
  refuse_if(!node.symbols().equal(mask.dim(0), 2 * batch), "a mask of this length");
  return ops::binary(BinaryOp::And, ops::binary(BinaryOp::Less, position, per_row(0)),
                     ops::binary(BinaryOp::LessOrEqual, per_row(batch), position));
}

/// Of Attention, QAttention and MultiHeadAttention.
Var attend(Context& node, Var q, Var k, Var v, Var key_mask, Var bias) {
  const double penalty = node.real("mask_filter_value", -10000);
  const Size& keys = k.dim(2);
  if (key_mask) bias = plus(additive_mask(allowed_keys(node, key_mask, q.dim(0), keys), q.dtype(), penalty), bias);
  if (node.flag("unidirectional")) {
    Builder& builder = node.builder();
    const Var last = ops::iota(builder, DType::I64, {q.dim(2), 1}) + ops::size_scalar(builder, keys - q.dim(2));
    const Var earlier = ops::binary(BinaryOp::LessOrEqual, ops::iota(builder, DType::I64, {keys}), last);
    bias = plus(additive_mask(earlier, q.dtype(), kNever), bias);
  }
  return merge_heads(ops::attention(q, k, v, bias, scale_of(node, q)));
}

/// From the projection [B, S, Q + K + V] to the output and the present [2, B, heads, T, size].
std::vector<Var> attend_packed(Context& node, Var packed, Var key_mask, Var past, Var bias) {
  refuse_if(node.flag("do_rotary"), "do_rotary");
  refuse_if(node.flag("past_present_share_buffer"), "past_present_share_buffer");
  node.ignore("rotary_embedding_dim");
  Shape widths = shape_of(node.integers("qkv_hidden_sizes"));
  if (widths.empty()) widths.assign(3, floor_div(packed.dim(-1), 3));
  require(widths.size() == 3 && widths[0] == widths[1] && node.symbols().less(0, min(widths[0], widths[2])) &&
              node.symbols().equal(widths[0] + widths[1] + widths[2], packed.dim(-1)),
          "the weights do not split into a query, key and value");
  auto part = [&](int64_t index) {
    return split_heads(ops::slice(packed, -1, widths[0] * index, widths[index]), head_count(node));
  };
  const Var k = past ? ops::concat({element_at(past, 0, 0), part(1)}, 2) : part(1);
  const Var v = past ? ops::concat({element_at(past, 0, 1), part(2)}, 2) : part(2);
  return {attend(node, part(0), k, v, key_mask, bias),
          node.wants_output(1) ? ops::concat({ops::unsqueeze(k, {0}), ops::unsqueeze(v, {0})}, 0) : Var()};
}

std::vector<Var> attention(Context& node) {
  const Var packed = plus(ops::matmul(node.input(0), node.input(1)), node.optional_input(2));
  return attend_packed(node, packed, node.optional_input(3), node.optional_input(4), node.optional_input(5));
}

std::vector<Var> quantized_attention(Context& node) {
  const Var packed = scaled_integer_matmul(node, node.input(0), node.input(1), node.optional_input(6),
                                           node.optional_input(7), node.input(3) * node.input(4));
  return attend_packed(node, packed + node.input(2), node.optional_input(5), node.optional_input(8), {});
}

std::vector<Var> multi_head_attention(Context& node) {
  const int64_t heads = head_count(node);
  const Var bias = with_rank(node.optional_input(3), 1, "the bias");
  Var parts[] = {node.input(0), node.optional_input(1), node.optional_input(2)};
  // The query may hold all three, or the key both itself and the value, as [B, S, heads, parts, size].
  const int first_packed = !parts[1] ? 0 : !parts[2] ? 1 : 3;
  const Var packed = first_packed < 3 ? with_rank(parts[first_packed], 5, "a packed input") : Var();
  Size offset;
  for (int i = 0; i < 3; ++i) {
    // A key or value that comes split into heads is a cached one, and has had its bias.
    if (i < first_packed && parts[i].rank() == 4) continue;
    parts[i] =
        i < first_packed ? split_heads(parts[i], heads) : ops::swap_axes(element_at(packed, 3, i - first_packed), 1, 2);
    if (!bias) continue;
    const Size width = parts[i].dim(3) * heads;
    require(node.symbols().less_or_equal(offset + width, bias.dim(0)), "the bias is too short");
    parts[i] = parts[i] + ops::reshape(ops::slice(bias, 0, offset, width), {heads, 1, parts[i].dim(3)});
    offset += width;
  }
  for (int i = 1; i < 3; ++i) {
    if (const Var past = node.optional_input(5 + i)) parts[i] = ops::concat({past, parts[i]}, 2);
  }
  refuse_if(node.optional_input(8) || node.optional_input(9), "a past that shares the present's buffer");
  refuse_if(node.wants_output(3), "the output qk");
  return {attend(node, parts[0], parts[1], parts[2], node.optional_input(4), node.optional_input(5)), parts[1],
          parts[2]};
}

/// `positions` is [B, S], or one number from which they count up.
Var rotate(Context& node, Var x, Var positions, Var cos, Var sin, bool interleaved) {
  if (positions.rank() < 2) positions = positions + ops::iota(node.builder(), positions.dtype(), {x.dim(2)});
  return apply(node, "RotaryEmbedding", {x, cos, sin, ops::broadcast_to(positions, {x.dim(0), x.dim(2)})},
               {{"interleaved", int64_t{interleaved}}, {"rotary_embedding_dim", 2 * node.symbols().pin(cos.dim(1))}});
}

Var rotary_embedding(Context& node) {
  const Var x = node.input(0);
  const Var cos = with_rank(node.input(2), 2, "the cosines");
  refuse_if(node.flag("is_packed_batching"), "is_packed_batching");
  refuse_if(node.real("scale", 1) != 1, "a scale other than 1");
  const int64_t rotated = 2 * node.symbols().pin(cos.dim(1));
  const int64_t declared = node.integer("rotary_embedding_dim", 0);
  require(rotated > 0 && (declared == 0 || declared == rotated), "the caches must have half the rotated size");
  const int64_t given_heads = node.integer("num_heads", 0);
  auto turned = [&](Var heads) {
    return rotate(node, heads, node.input(1), cos, node.input(3), node.flag("interleaved"));
  };
  if (x.rank() == 4) return turned(x);
  const int64_t heads = given_heads > 0 ? given_heads : node.symbols().pin(x.dim(-1)) / rotated;
  require(heads > 0, "the input is narrower than one head");
  return merge_heads(turned(split_heads(x, heads)));
}

/// `past` at the present's length, with the rows of `fresh` written at `positions`, which is [B, S].
Var updated_cache(Var past, Var fresh, Var positions, const Size& length) {
  Builder& builder = *fresh.builder;
  const Shape shape = {fresh.dim(0), fresh.dim(1), length, fresh.dim(3)};
  const Size planes = shape[0] * shape[1];
  const Var cache =
      past ? with_shape(resized(past, 2, length), shape, "the past") : ops::full(builder, fresh.dtype(), shape, 0);
  const Var size = ops::size_scalar(builder, length);
  const Var rows = ops::reshape(ops::iota(builder, DType::I64, {planes}), {shape[0], shape[1], 1}) * size +
                   ops::unsqueeze(ops::binary(BinaryOp::WrapIndex, positions, size), {1});
  const Size count = planes * fresh.dim(2);
  return ops::reshape(ops::scatter_rows(ops::reshape(cache, {planes * length, shape[3]}), ops::reshape(rows, {count}),
                                        ops::reshape(fresh, {count, shape[3]})),
                      shape);
}

/// Over [B, key heads, group, S, size], with scores that are capped or that compete with a sink.
Var attend_in_groups(Context& node, Var q, Var k, Var v, Var mask) {
  const float cap = node.real("softcap", 0);
  Var sink = node.optional_input(11);
  if (node.integer("smooth_softmax", 0) == 1 && !sink)
    sink = ops::full(node.builder(), q.dtype(), {q.dim(1) * q.dim(2)}, 0);
  if (cap <= 0 && !sink) return ops::attention(q, k, v, mask, scale_of(node, q));
  Var scores = ops::matmul(q, ops::swap_axes(k, -1, -2)) * scale_of(node, q);
  if (cap > 0) scores = ops::unary(UnaryOp::Tanh, scores / cap) * cap;
  scores = scores + mask;
  if (sink) {
    sink =
        ops::broadcast_to(ops::reshape(sink, {q.dim(1), q.dim(2), 1, 1}), {q.dim(0), q.dim(1), q.dim(2), q.dim(3), 1});
    scores = ops::concat({scores, sink}, -1);
  }
  return ops::matmul(ops::slice(ops::softmax(scores, -1), -1, 0, k.dim(-2)), v);
}

std::vector<Var> group_query_attention(Context& node) {
  refuse_if(node.text("k_quant_type", "NONE") != "NONE" || node.text("v_quant_type", "NONE") != "NONE",
            "a quantised cache");
  refuse_if(node.flag("qk_output"), "qk_output");
  node.ignore("kv_cache_bit_width");
  Builder& builder = node.builder();
  const int64_t heads = head_count(node);
  const int64_t key_heads = head_count(node, "kv_num_heads");
  require(heads % key_heads == 0, "num_heads must be a multiple of kv_num_heads");
  const bool packed = !node.optional_input(1);
  const Var all = split_heads(node.input(0), packed ? (Size(heads) + 2 * Size(key_heads)).value() : heads);
  Var q = ops::slice(all, 1, 0, heads);
  Var k = packed ? ops::slice(all, 1, heads, key_heads) : split_heads(node.input(1), key_heads);
  Var v = packed ? ops::slice(all, 1, heads + key_heads, key_heads) : split_heads(node.input(2), key_heads);
  const Size batch = q.dim(0);
  const Size steps = q.dim(2);

  // seqlens_k is each row's total length less one. A first prompt may be padded past that, and starts at zero.
  const Var totals = ops::reshape(ops::cast(node.input(5), DType::I64), {batch, 1}) + 1.0;
  const Var positions = ops::binary(BinaryOp::Max, totals - ops::size_scalar(builder, steps), 0.0) +
                        ops::iota(builder, DType::I64, {steps});
  const Var cos = node.optional_input(7);
  const Var sin = node.optional_input(8);
  const Var given_positions = node.optional_input(9);
  const bool interleaved = node.flag("rotary_interleaved");
  if (node.flag("do_rotary")) {
    for (Var* x : {&q, &k}) *x = rotate(node, *x, given_positions ? given_positions : positions, cos, sin, interleaved);
  }
  const Var past_keys = node.optional_input(3);
  const Size total = node.size(node.input(6));
  const Size length = past_keys ? max(total, past_keys.dim(2)) : total;
  k = updated_cache(past_keys, k, positions, length);
  v = updated_cache(node.optional_input(4), v, positions, length);

  const Var distance = ops::reshape(positions, {batch, 1, 1, steps, 1}) - ops::iota(builder, DType::I64, {total});
  Var allowed = ops::binary(BinaryOp::LessOrEqual, 0.0, distance);
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0) {
    allowed = ops::binary(BinaryOp::And, allowed, ops::binary(BinaryOp::Less, distance, window));
  }
  Var mask = additive_mask(allowed, q.dtype(), kNever);
  if (const Var bias = with_rank(node.optional_input(10), 4, "the attention bias")) {
    mask = mask + grouped(resized(bias, 3, total), node.symbols().equal(bias.dim(1), 1) ? 1 : key_heads);
  }
  auto filled = [&](Var cache) { return grouped(ops::slice(cache, 2, 0, total), key_heads); };
  const Var y = attend_in_groups(node, grouped(q, key_heads), filled(k), filled(v), mask);
  return {merge_heads(ops::reshape(y, {batch, heads, steps, y.dim(-1)})), k, v};
}

}  // namespace

void add_microsoft_attention(Registry& registry) {
  constexpr std::string_view kNote = "Without `do_rotary`, a shared past buffer or a rank-4 mask.";
  registry.add("com.microsoft.Attention", 1, attention, kNote);
  registry.add("com.microsoft.QAttention", 1, quantized_attention, kNote);
  registry.add("com.microsoft.MultiHeadAttention", 1, multi_head_attention, "Without a shared past buffer or `qk`.");
  registry.add("com.microsoft.GroupQueryAttention", 1, group_query_attention,
               "Without a quantised cache or `qk_output`.");
  registry.add("com.microsoft.RotaryEmbedding", 1, rotary_embedding, "Without packed batching.");
}

}  // namespace jumar::frontend
