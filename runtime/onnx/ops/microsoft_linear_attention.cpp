#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/heads.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// The layers of hybrid decoders such as Qwen3.5, which keep a state of fixed size in place of a cache: linear
// attention, the short convolution before it, and their gates.

namespace jumar::frontend {
namespace {

using namespace ops;

Var silu(Var x) { return x * unary(UnaryOp::Sigmoid, x); }

/// From [batch, length, width] to [length, batch, heads, members, size], where each of the state's `heads` has
/// `members` of x's heads. If x has fewer heads than that, neighbours share one.
Var by_token(Var x, const Size& size, int64_t heads, std::string_view what) {
  Symbols& symbols = x.builder->symbols();
  const Size own_heads = symbols.pin(divide_evenly(symbols, with_rank(x, 3, what).dim(2), size, "a width"));
  x = reshape(widened(swap_axes(x, 0, 1)), {x.dim(1), x.dim(0), own_heads, size});
  if (own_heads.value() < heads) {
    x = repeated(x, {1, 1, divide_evenly(symbols, heads, own_heads, "a head count"), 1}, Repeat::EachElement);
  }
  return reshape(x, {x.dim(0), x.dim(1), heads, divide_evenly(symbols, x.dim(2), heads, "a head count"), size});
}

/// Each head has a state [key size, value size]. For each token the state decays, gains the product of the key and
/// the value, and is read by the query. The delta rule writes only what the state does not yet hold for the key.
std::vector<Var> linear_attention(Context& node) {
  enum Rule : uint8_t { kGatedDelta, kLinear, kGated, kDelta };
  const int rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool decays = rule == kGated || rule == kGatedDelta;
  const bool corrects = rule == kDelta || rule == kGatedDelta;
  refuse_if(node.integer("state_window", 0) != 0, "state_window");
  node.ignore("chunk_size");

  const Var query = with_rank(node.input(0), 3, "the query");
  const int64_t heads = head_count(node, "kv_num_heads");
  const Size key_size = divide_evenly(node.symbols(), query.dim(2), head_count(node, "q_num_heads"), "a width");
  const Size value_size = divide_evenly(node.symbols(), node.input(2).dim(-1), heads, "a width");
  const Var queries = by_token(query, key_size, heads, "the query");
  std::vector<Var> tokens = {queries * scale_or_default(node, queries),
                             with_size(by_token(node.input(1), key_size, heads, "the key"), 3, 1, "the key's heads"),
                             by_token(node.input(2), value_size, heads, "the value")};
  node.optional_input(4);  // a rule that has no use for the decay or for beta ignores it
  node.optional_input(5);
  // There is one logarithm of decay for each head, or one for each row of its state.
  if (decays) tokens.push_back(unary(UnaryOp::Exp, by_token(node.input(4), 1, heads, "the decay")));
  if (corrects) tokens.push_back(by_token(node.input(5), 1, heads, "beta"));

  const Shape state_shape = {query.dim(0), heads, key_size, value_size};
  const Var past = with_shape(node.optional_input(3), state_shape, "past_state");
  const Var first_state = past ? widened(past) : full(node.builder(), queries.dtype(), state_shape, 0);
  const auto one_token = [&](std::span<const Var> carried, std::span<const Var> token, std::span<const Var>) {
    const Var key = token[1];
    Var state = carried[0];
    Var written = token[2];
    if (decays) state = state * token[3];
    if (corrects) written = (written - matmul(key, state)) * token.back();
    state = state + swap_axes(key, 2, 3) * written;
    return std::vector{state, matmul(token[0], state)};
  };
  const std::vector<Var> results = scan({first_state}, tokens, {}, false, one_token);
  const Var y = reshape(results[1], {query.dim(1), query.dim(0), heads * queries.dim(3) * value_size});
  return {cast(swap_axes(y, 0, 1), query.dtype()), cast(results[0], past ? past.dtype() : query.dtype())};
}

/// LinearAttention's decay and beta.
std::vector<Var> linear_attention_gate(Context& node) {
  const Var a = node.input(0);
  const Var decay = widened(node.input(2)) * unary(UnaryOp::Softplus, widened(a) + widened(node.input(1)));
  const Var b = node.optional_input(3);
  return {cast(decay, a.dtype()), b ? unary(UnaryOp::Sigmoid, b) : Var()};
}

/// A depthwise convolution over the sequence, which carries the last positions of one call over to the next.
std::vector<Var> causal_convolution(Context& node) {
  refuse_if(node.integer("ndim", 1) != 1, "more than one spatial axis");
  refuse_if(node.integer("state_channels_last", -1) != -1, "state_channels_last");
  for (const char* name :
       {"state_window", "state_length", "state_update_capacity", "input_channels", "input_channel_offset"}) {
    refuse_if(node.flag(name), name);
  }
  const bool channels_last = node.flag("channels_last");
  const auto with_channels_first = [&](Var x) {
    if (!channels_last) return with_rank(x, 3, "an input");
    return swap_axes(reshape(x, {x.dim(0), x.dim(1), product(sizes_between(x, 2, x.rank()))}), 1, 2);
  };
  const auto in_given_layout = [&](Var x) {
    if (!channels_last) return x;
    return reshape(swap_axes(x, 1, 2),
                   joined({x.dim(0), x.dim(2)}, sizes_between(node.input(0), 2, node.input(0).rank())));
  };

  const Var x = with_channels_first(node.input(0));
  const Var weights = with_rank(node.input(1), 3, "the weights");
  const int64_t dilation = node.integer("dilation", 1);
  require(dilation > 0, "dilation must be positive");
  const Shape state_shape = {x.dim(0), x.dim(1), (weights.dim(2) - 1) * dilation};
  require(node.symbols().less(0, weights.dim(2)), "the kernel is empty");
  const Var past = node.optional_input(3);
  const Var state = past ? with_shape(with_channels_first(past), state_shape, "past_state")
                         : full(node.builder(), x.dtype(), state_shape, 0);
  const Var history = concat({state, x}, 2);

  const Conv depthwise = {.window = {.strides = {1}, .dilations = {dilation}, .pads_before = {0}},
                          .groups = node.symbols().pin(x.dim(1))};
  Var y = with_shape(conv(history, weights, depthwise, {0}), x.shape(), "the convolution");
  if (const Var bias = node.optional_input(2)) y = y + along(bias, 1, 3);
  if (node.choice("activation", {"none", "silu", "swish"}) != 0) y = silu(y);
  return {in_given_layout(y), in_given_layout(slice(history, 2, x.dim(2), state_shape[2]))};
}

/// Normalises each group of as many elements as the scale has, and multiplies by the activation of a gate.
Var gated_rms_norm(Context& node) {
  const Var x = node.input(0);
  const Var scale = widened(with_rank(node.input(1), 1, "the scale"));
  const Size groups = divide_evenly(node.symbols(), x.dim(-1), scale.dim(0), "a width");
  const Var by_group = reshape(widened(x), joined(sizes_between(x, 0, x.rank() - 1), {groups, scale.dim(0)}));
  const Var y = reshape(normalize(by_group, scale, {}, {node.real("epsilon", 1e-5F), false}), x.shape());
  const Var gate = widened(with_shape(node.input(2), x.shape(), "the gate"));
  const bool is_sigmoid = node.choice("activation", {"silu", "swish", "sigmoid"}) == 2;
  return cast(y * (is_sigmoid ? unary(UnaryOp::Sigmoid, gate) : silu(gate)), x.dtype());
}

Var gated_add(Context& node) {
  Var gate = node.input(2);
  if (const Var weights = node.optional_input(3)) gate = unary(UnaryOp::Sigmoid, matmul(gate, weights));
  return node.input(0) + node.input(1) * gate;
}

Var scaled_silu(Context& node) {
  const Var x = node.input(0);
  const float alpha = node.real("alpha", 1);
  const Var scale = node.optional_input(1);
  return silu(scale ? x * cast(reshape(scale, {}), x.dtype()) : x * alpha);
}

}  // namespace

void add_microsoft_linear_attention(Registry& registry) {
  registry.add("com.microsoft.CausalConvWithState", 1, causal_convolution,
               "Over one axis, and without the attributes that only CUDA takes.");
  registry.add("com.microsoft.GatedAdd", 1, gated_add);
  registry.add("com.microsoft.GatedRMSNorm", 1, gated_rms_norm);
  registry.add("com.microsoft.LinearAttention", 1, linear_attention, "Without `state_window`.");
  registry.add("com.microsoft.LinearAttentionGate", 1, linear_attention_gate);
  registry.add("com.microsoft.ScaledSiLU", 1, scaled_silu);
}

}  // namespace jumar::frontend
