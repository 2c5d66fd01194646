#include <algorithm>
#include <cmath>

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/heads.hpp"
#include "runtime/onnx/ops/idioms.hpp"
#include "runtime/onnx/ops/kept_caches.hpp"
#include "runtime/onnx/ops/kv_cache.hpp"
#include "runtime/onnx/ops/rotary.hpp"

// The attention operators that onnxruntime-genai's builder writes for decoders.

namespace jumar::frontend {
namespace {

using namespace ops;

/// The inputs of GroupQueryAttention. SparseAttention has the same first five.
enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCosines,
  kSines,
  kPositionIds,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryNormWeight,
  kKeyNormWeight,
  kQueryCounts,
};

/// A step with its queries, keys, values and past. `lengths` has each entry's number of tokens after the step, of
/// which `counts` are new. Without `counts` all queries are, except in a first prompt that is padded at its end.
AttentionStep read_step(Context& node, Var lengths, Var counts, const Size& total) {
  const int64_t heads = head_count(node);
  const int64_t key_heads = head_count(node, "kv_num_heads");
  require(heads % key_heads == 0, "num_heads must be a multiple of kv_num_heads");
  AttentionStep step = {.past = {node.optional_input(kPastKey), node.optional_input(kPastValue)},
                        .layout = CacheLayout::Buffer,
                        .total = total,
                        .causal = true};
  if (node.optional_input(kKey)) {
    step.queries = split_heads(node.input(kQuery), heads);
    step.fresh = {split_heads(node.input(kKey), key_heads), split_heads(node.input(kValue), key_heads)};
  } else {
    const Var packed = split_heads(node.input(kQuery), (Size(heads) + 2 * Size(key_heads)).value());
    step.queries = slice(packed, 1, 0, heads);
    step.fresh = {slice(packed, 1, heads, key_heads), slice(packed, 1, heads + key_heads, key_heads)};
  }
  const Size batch = step.queries.dim(0);
  const Size queries = step.queries.dim(2);
  // A layer that borrows another layer's cache brings no keys of its own.
  const Size fresh_rows = node.symbols().equal(step.fresh.keys.dim(2), queries) ? queries : 0;
  step.fresh = {with_size(step.fresh.keys, 2, fresh_rows, "the key"),
                with_size(step.fresh.values, 2, fresh_rows, "the value")};

  const auto per_entry = [&](Var numbers, std::string_view what) {
    require(node.symbols().equal(numbers.type().elements(), batch), "{} must have one number for each entry", what);
    return reshape(cast(numbers, DType::I64), {batch});
  };
  step.lengths = per_entry(lengths, "the list of lengths");
  const Var added = counts ? per_entry(counts, "query_seqlens") : size_scalar(node.builder(), queries);
  step.starts = binary(BinaryOp::Max, step.lengths - added, 0.0);
  if (counts) step.fresh = {keep_first_rows(step.fresh.keys, added), keep_first_rows(step.fresh.values, added)};
  step.scale = scale_or_default(node, step.queries);
  return step;
}

/// [batch, queries]
Var query_positions(const AttentionStep& step) {
  return unsqueeze(step.starts, {1}) + iota(*step.starts.builder, DType::I64, {step.queries.dim(2)});
}

/// Applies the rotary embedding if the node asks for it. Its tables are the input `cosines` and the next.
void rotate_queries_and_keys(Context& node, size_t cosines, Var positions, AttentionStep& step) {
  const RotaryTables tables = {node.optional_input(cosines), node.optional_input(cosines + 1)};
  const bool interleaved = node.flag("rotary_interleaved");
  if (!node.flag("do_rotary")) return;
  require(tables.cosines && tables.sines, "do_rotary needs cos_cache and sin_cache");
  step.queries = rotate_at(step.queries, positions, tables, interleaved);
  if (step.fresh.keys.dim(2) != 0) step.fresh.keys = rotate_at(step.fresh.keys, positions, tables, interleaved);
}

/// The positions by which GroupQueryAttention rotates.
Var rotary_positions(Context& node, const AttentionStep& step) {
  Builder& builder = node.builder();
  const Size queries = step.queries.dim(2);
  const bool is_padded = static_cast<bool>(node.optional_input(kQueryCounts));
  const Var given = with_rank(node.optional_input(kPositionIds), 2, "position_ids");
  if (!given) {
    // Padding must not look past the end of the tables.
    const Var counted = query_positions(step);
    return is_padded ? binary(BinaryOp::Min, counted, unsqueeze(step.lengths, {1}) - 1.0) : counted;
  }
  require(node.symbols().less_or_equal(queries, given.dim(1)), "position_ids is shorter than the query");
  const Var ids = slice(cast(given, DType::I64), 1, 0, queries);
  if (is_padded) return ids;
  // A first prompt counts up from the first id, and ignores the others.
  const Var is_first_prompt = equal(size_scalar(builder, queries), size_scalar(builder, step.total));
  const Var counted = element_at(element_at(given, 0, 0), 0, 0) + iota(builder, given.dtype(), {queries});
  return select(is_first_prompt, cast(counted, DType::I64), ids);
}

/// RMS normalisation of each head, if the node has the input `weight`.
Var normalize_heads(Context& node, Var x, Input weight, std::string_view own_epsilon) {
  const float epsilon = node.real(own_epsilon, node.real("qk_norm_epsilon", 1e-6F));
  const Var scale = node.optional_input(weight);
  return scale ? normalize(x, scale, {}, {.epsilon = epsilon, .center = false}) : x;
}

/// Converts between floats and a cache's own type. A quantised cache holds int8, or in each byte two 4-bit numbers
/// with a zero point of 8.
class CacheFormat {
 public:
  CacheFormat(Context& node, std::string_view attribute, Input scale_input, Var fresh)
      : dtype_(fresh.dtype()), bits_(node.integer("kv_cache_bit_width", 0)) {
    const bool is_quantized = node.choice(attribute, {"NONE", "PER_TENSOR", "PER_CHANNEL"}) != 0;
    const Var scale = node.optional_input(scale_input);
    if (!is_quantized) return;
    require(scale && (bits_ == 4 || bits_ == 8), "a quantised cache needs scales and a kv_cache_bit_width of 4 or 8");
    const bool is_shared = node.symbols().equal(scale.type().elements(), 1);
    scale_ = reshape(cast(scale, DType::F32), is_shared ? Shape{} : Shape{fresh.dim(1), 1, fresh.dim(3)});
  }

  Var load(Var stored) const {
    if (!scale_ || !stored) return stored;
    refuse_if(stored.dtype() != (bits_ == 8 ? DType::I8 : DType::U8), "a quantised cache of this type");
    if (bits_ == 8) return cast(cast(stored, DType::F32) * scale_, dtype_);
    const Var bytes = unsqueeze(cast(stored, DType::F32), {4});
    const Var high = unary(UnaryOp::Floor, bytes / kLevels);
    const Shape shape = joined(sizes_between(stored, 0, 3), {2 * stored.dim(3)});
    return cast((reshape(concat({bytes - high * kLevels, high}, 4), shape) - kZeroPoint) * scale_, dtype_);
  }

  Var store(Var x) const {
    if (!scale_) return x;
    const Var steps = cast(x, DType::F32) / scale_;
    if (bits_ == 8) return saturate_to(steps, DType::I8);
    const Var levels = clamp(unary(UnaryOp::Round, steps) + kZeroPoint, 0, kLevels - 1);
    const Size bytes = divide_evenly(x.builder->symbols(), x.dim(3), 2, "a head size");
    return cast(slice(levels, 3, 0, bytes, 2) + slice(levels, 3, 1, bytes, 2) * kLevels, DType::U8);
  }

 private:
  static constexpr double kLevels = 16;
  static constexpr double kZeroPoint = 8;

  DType dtype_;
  int64_t bits_;
  Var scale_;  // null if the cache holds floats
};

/// Whether each entry of the batch adds a row to the past for each of its queries.
bool adds_all_queries(Context& node, const AttentionStep& step) {
  return step.past.keys && !node.optional_input(kQueryCounts) && step.fresh.keys.dim(2) == step.queries.dim(2);
}

/// Whether every new row goes right behind the past. Only with `may_guard` does it look further than the sizes prove.
bool only_appends(Context& node, const AttentionStep& step, bool may_guard) {
  if (!adds_all_queries(node, step)) return false;
  const Size length = step.past.keys.dim(2) + step.queries.dim(2);
  const auto is_length = [&](const Size& size) {
    return may_guard ? node.symbols().equal(size, length) : size == length;
  };
  const Var last_positions = node.input(kLastPositions);
  if (!(may_guard || last_positions.made_by<Sizes>()) || !is_length(step.total)) return false;
  return std::ranges::all_of(node.sizes(last_positions), [&](const Size& last) { return is_length(last + 1); });
}

/// The position of the first new row in the shortest entry of the batch.
Size first_start(Context& node, const AttentionStep& step) {
  Size shortest = step.total;
  for (const Size& last : node.sizes(node.input(kLastPositions))) shortest = min(shortest, last + 1);
  return max(shortest - step.queries.dim(2), 0);
}

std::vector<Var> group_query_attention(Context& node) {
  const Var lengths = cast(node.input(kLastPositions), DType::I64) + 1.0;
  AttentionStep step = read_step(node, lengths, node.optional_input(kQueryCounts), node.size(node.input(kTotalLength)));
  step.queries = normalize_heads(node, step.queries, kQueryNormWeight, "q_norm_epsilon");
  step.fresh.keys = normalize_heads(node, step.fresh.keys, kKeyNormWeight, "k_norm_epsilon");
  rotate_queries_and_keys(node, kCosines, rotary_positions(node, step), step);

  step.causal = node.flag("causal", true);
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0) step.window = window;
  const bool keeps_cache = node.flag(kKeepsCache);
  if (node.flag("sliding_window_cache")) {
    step.layout = CacheLayout::Window;
  } else if (only_appends(node, step, keeps_cache)) {
    step.layout = CacheLayout::Growing;
    step.total = step.past.keys.dim(2) + step.queries.dim(2);
    step.starts = {};
    step.lengths = {};
  } else if (keeps_cache && adds_all_queries(node, step)) {
    step.first_start = first_start(node, step);
  }
  if (const Var bias = with_rank(node.optional_input(kBias), 4, "the attention bias")) {
    step.bias = resized(bias, 3, step.total);
  }
  step.softcap = node.real("softcap", 0);
  step.sinks = node.optional_input(kSinks);
  if (node.integer("smooth_softmax", 0) == 1 && !step.sinks) {
    step.sinks = full(node.builder(), step.queries.dtype(), {step.queries.dim(1)}, 0);
  }
  const int64_t qk_output = node.integer("qk_output", 0);
  require(qk_output >= 0 && qk_output <= 2, "'qk_output' must be 0 to 2");
  if (qk_output != 0) {
    refuse_if(step.layout == CacheLayout::Window, "qk_output with sliding_window_cache");
    step.wanted_scores = qk_output == 1 ? ScoreStage::Masked : ScoreStage::Weights;
  }

  // The outputs are the cache updated in its own type. attend() makes the same update in floats, for attention to read.
  const CacheFormat key_format(node, "k_quant_type", kKeyScale, step.fresh.keys);
  const CacheFormat value_format(node, "v_quant_type", kValueScale, step.fresh.values);
  const KeysAndValues past = {key_format.load(step.past.keys), value_format.load(step.past.values)};
  step.fresh = {key_format.store(step.fresh.keys), value_format.store(step.fresh.values)};
  const KeysAndValues present = update_cache(step).present;
  step.past = past;
  step.fresh = {key_format.load(step.fresh.keys), value_format.load(step.fresh.values)};

  const Attended result = attend(step);
  Var scores = result.scores;
  // A hidden key's score is reported as 0.
  if (scores) scores = select(binary(BinaryOp::Equal, scores, -INFINITY), scalar_like(scores, 0), scores);
  return {merge_heads(result.output), present.keys, present.values, scores};
}

/// Bool [layouts, blocks, blocks], from layouts in compressed sparse rows: `row_starts` is [layouts, blocks + 1], and
/// `columns` lists each row's blocks in turn.
Var dense_layouts(Context& node, Var row_starts, Var columns) {
  const Tensor starts =
      node.contents(with_dtype(with_rank(row_starts, 2, "block_row_indices"), DType::I32, "an index"));
  const Tensor listed = node.contents(with_dtype(with_rank(columns, 2, "block_col_indices"), DType::I32, "an index"));
  const int64_t layouts = starts.shape()[0];
  const int64_t blocks = starts.shape()[1] - 1;
  const int64_t listed_per_layout = listed.shape()[1];
  require(layouts > 0 && blocks > 0 && listed.shape()[0] == layouts, "the block indices do not fit each other");
  Tensor dense = Tensor::zeros(DType::Bool, {layouts, blocks, blocks});
  for (int64_t layout = 0; layout < layouts; ++layout) {
    const auto layout_starts = starts.values<const int32_t>().subspan(layout * (blocks + 1));
    for (int64_t row = 0; row < blocks; ++row) {
      for (int64_t entry = layout_starts[row]; entry < layout_starts[row + 1]; ++entry) {
        require(entry >= 0 && entry < listed_per_layout, "block_row_indices is out of range");
        const int64_t column = listed.values<const int32_t>()[layout * listed_per_layout + entry];
        require(column >= 0 && column < blocks, "block_col_indices is out of range");
        dense.data()[(layout * blocks + row) * blocks + column] = std::byte{1};
      }
    }
  }
  return node.builder().constant(std::move(dense));
}

/// Causal attention in which each head sees only the blocks of keys that its layout lists.
std::vector<Var> sparse_attention(Context& node) {
  enum SparseInput : uint8_t { kRowStarts = 5, kColumns, kTotal, kLengths, kSparseCosines };
  Builder& builder = node.builder();
  AttentionStep step = read_step(node, node.input(kLengths), {}, node.size(node.input(kTotal)));
  const Var at = query_positions(step);
  rotate_queries_and_keys(node, kSparseCosines, at, step);

  const Var block_size = size_scalar(builder, head_count(node, "sparse_block_size"));
  const Var layouts = dense_layouts(node, node.input(kRowStarts), node.input(kColumns));
  const Var layout_of_head =
      binary(BinaryOp::Mod, iota(builder, DType::I64, {step.queries.dim(1)}), size_scalar(builder, layouts.dim(0)));
  const Var by_query = gather(gather(layouts, layout_of_head), at / block_size, 1);  // [heads, batch, queries, blocks]
  step.visible = swap_axes(gather(by_query, iota(builder, DType::I64, {step.total}) / block_size, 3), 0, 1);

  const Attended result = attend(step);
  return {merge_heads(result.output), result.present.keys, result.present.values};
}

}  // namespace

void add_microsoft_group_query(Registry& registry) {
  registry.add("com.microsoft.GroupQueryAttention", 1, group_query_attention,
               "A quantised cache holds 8-bit or 4-bit integers.");
  registry.add("com.microsoft.SparseAttention", 1, sparse_attention, "It costs as much as dense attention.");
}

}  // namespace jumar::frontend
