#include <cmath>

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/heads.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Attention and RotaryEmbedding.

namespace jumar::frontend {
namespace {

using namespace ops;

/// `x` as [batch, heads, length, size], from that form or from [batch, length, heads * size].
Var with_heads(Context& node, Var x, const char* head_count) {
  require(x.rank() == 3 || x.rank() == 4, "an input needs rank 3 or 4");
  if (x.rank() == 3) return split_heads(x, node.integer(head_count));
  node.ignore(head_count);
  return x;
}

/// What is added to scores of `shape`, or a null Var.
Var attention_bias(Context& node, const Shape& shape, const Size& past_length, DType dtype) {
  Builder& builder = node.builder();
  const Var hidden = scalar(builder, dtype, -INFINITY);
  Var bias;
  const auto hide_unless = [&](Var visible) { bias = select(visible, bias ? bias : scalar_like(hidden, 0), hidden); };
  if (const Var mask = node.optional_input(3)) {
    if (mask.dtype() == DType::Bool) {
      hide_unless(mask);
    } else {
      bias = cast(mask, dtype);
    }
    // From opset 24, a short mask hides the keys past its end; before, a last size of 1 broadcasts.
    if (node.opset() >= 24 && bias.rank() > 0 && node.symbols().less(bias.dim(-1), shape[3])) {
      Shape after(bias.rank());
      after.back() = shape[3] - bias.dim(-1);
      bias = pad(bias, Shape(bias.rank()), after, hidden);
    }
  }
  const Var key = positions(builder, shape[3], 3, 4);
  if (node.flag("is_causal")) {
    hide_unless(
        binary(BinaryOp::LessOrEqual, key, positions(builder, shape[2], 2, 4) + size_scalar(builder, past_length)));
  }
  if (const Var lengths = node.opset() < 24 ? Var() : node.optional_input(6))
    hide_unless(less(key, along(lengths, 0, 4)));
  return bias ? conform(bias, shape) : bias;
}

struct Attended {
  Var output;
  std::vector<Var> stages;  // by `qk_matmul_output_mode`
};

Attended attend_in_steps(Var q, Var k, Var v, Var bias, float scale, float cap) {
  const Var scores = matmul(widened(q), swap_axes(widened(k), -1, -2)) * scale;
  const Var capped = cap > 0 ? unary(UnaryOp::Tanh, scores / cap) * cap : scores;
  const Var masked = bias ? capped + widened(bias) : capped;
  const Var weights = softmax(masked, -1);
  return {matmul(weights, widened(v)), {scores, capped, masked, weights}};
}

std::vector<Var> attention_operator(Context& node) {
  Var q = with_heads(node, node.input(0), "q_num_heads");
  Var present_key = with_heads(node, node.input(1), "kv_num_heads");
  Var present_value = with_heads(node, node.input(2), "kv_num_heads");
  const Var past_key = node.optional_input(4);
  if (past_key || node.optional_input(5)) {
    present_key = concat({node.input(4), present_key}, 2);
    present_value = concat({node.input(5), present_value}, 2);
  }
  const DType output_type = q.dtype();
  const DType dtype = node.dtype("softmax_precision", output_type) == DType::F64 ? DType::F64 : output_type;
  const Shape scores_shape = {q.dim(0), q.dim(1), q.dim(2), present_key.dim(2)};
  const float scale = node.has("scale") ? node.real("scale") : default_scale(q);
  Var bias = attention_bias(node, scores_shape, past_key ? past_key.dim(2) : 0, dtype);
  Var k = cast(present_key, dtype);
  Var v = cast(present_value, dtype);
  q = cast(q, dtype);
  if (const Size groups = k.dim(1); !node.symbols().equal(q.dim(1), groups)) {
    for (Var* x : {&q, &k, &v, &bias}) *x = grouped(*x, groups);
  }

  const float cap = node.real("softcap", 0);
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, "'qk_matmul_output_mode' must be 0 to 3");
  const bool in_steps = cap > 0 || node.wants_output(3);
  const Attended result =
      in_steps ? attend_in_steps(q, k, v, bias, scale, cap) : Attended{attention(q, k, v, bias, scale)};
  const Var y =
      reshape(cast(result.output, output_type), {scores_shape[0], scores_shape[1], scores_shape[2], v.dim(-1)});
  return {node.input(0).rank() == 4 ? y : merge_heads(y), present_key, present_value,
          in_steps ? reshape(cast(result.stages[stage], output_type), scores_shape) : Var()};
}

Var rotary_embedding(Context& node) {
  const Var input = node.input(0);
  // Heads stay where they are in either layout, so that nothing is transposed.
  const int head_axis = input.rank() == 4 ? 1 : 2;
  const Var x = widened(swap_axes(with_heads(node, input, "num_heads"), 1, head_axis));
  const int64_t stated = node.integer("rotary_embedding_dim", 0);
  const Size rotated = stated == 0 ? x.dim(3) : stated;
  require(node.symbols().less_or_equal(rotated, x.dim(3)), "'rotary_embedding_dim' exceeds the head size");
  const Size half = divide_evenly(node.symbols(), rotated, 2, "a rotary size");
  const auto table = [&](size_t index) {
    const Var ids = node.optional_input(3);
    const Var rows = ids ? gather(node.input(index), ids) : node.input(index);
    require(rows.rank() == 3, "the caches need rank 3, or rank 2 with position ids of rank 2");
    return unsqueeze(cast(with_size(rows, 2, half, "a cache"), x.dtype()), {head_axis});
  };
  const Var cosine = table(1);
  const Var sine = table(2);

  const bool interleaved = node.flag("interleaved");
  const Var first = slice(x, 3, 0, half, interleaved ? 2 : 1);
  const Var second = interleaved ? slice(x, 3, 1, half, 2) : slice(x, 3, half, half);
  std::vector<Var> parts = {first * cosine - second * sine, first * sine + second * cosine};
  if (interleaved) {
    const Var pairs = concat({unsqueeze(parts[0], {4}), unsqueeze(parts[1], {4})}, 4);
    parts = {reshape(pairs, joined(sizes_between(x, 0, 3), {rotated}))};
  }
  parts.push_back(slice(x, 3, rotated, x.dim(3) - rotated));
  return reshape(cast(concat(parts, 3), input.dtype()), input.shape());
}

}  // namespace

void add_attention(Registry& registry) {
  registry.add("Attention", 23, attention_operator,
               "Softmax runs in float32 or wider. `softcap` applies before the mask.");
  registry.add("RotaryEmbedding", 23, rotary_embedding);
}

}  // namespace jumar::frontend
