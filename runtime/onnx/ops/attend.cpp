#include "runtime/onnx/ops/attend.hpp"

#include <array>
#include <limits>

#include "runtime/onnx/ops/heads.hpp"
#include "runtime/onnx/ops/idioms.hpp"
#include "runtime/onnx/ops/kv_cache.hpp"

namespace jumar::frontend {
namespace {

using namespace ops;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// Both conditions, of which either may be null.
Var both(Var a, Var b) {
  if (a && b) return binary(BinaryOp::And, a, b);
  return a ? a : b;
}

/// The columns of `bias`, which has one for each position, that belong to the rows of a windowed cache.
Var columns_for_window(Var bias, Var row_positions) {
  Builder& builder = *bias.builder;
  const Size lines = bias.dim(0) * bias.dim(1) * bias.dim(2);
  const Var width = size_scalar(builder, bias.dim(3));
  const Var line_starts = reshape(iota(builder, DType::I64, {lines}), joined(sizes_between(bias, 0, 3), {1})) * width;
  // Rows that are not in use may have a position past the last column.
  return gather(reshape(bias, {lines * bias.dim(3)}), line_starts + binary(BinaryOp::Min, row_positions, width - 1.0));
}

/// Which rows of the cache each query sees, or null if it sees all.
Var visible_rows(const AttentionStep& step, const UpdatedCache& cache) {
  Builder& builder = *step.queries.builder;
  Var visible = both(step.visible, cache.in_use);
  const Var starts =
      step.starts ? along(step.starts, 0, 4) : size_scalar(builder, step.past.keys ? step.past.keys.dim(2) : 0);
  const Var distance = starts + positions(builder, step.queries.dim(2), 2, 4) - cache.positions;
  if (step.causal) visible = both(visible, binary(BinaryOp::LessOrEqual, 0.0, distance));
  if (step.window) visible = both(visible, less(distance, size_scalar(builder, *step.window)));
  if (step.lookahead) {
    visible = both(visible, binary(BinaryOp::LessOrEqual, -distance, size_scalar(builder, *step.lookahead)));
  }
  return visible;
}

/// Whether the mask may hide every key from a query.
bool may_hide_all(const AttentionStep& step) {
  // Only a growing cache may have an entry with no rows in use, or queries at negative positions.
  const bool may_lack_rows = step.layout == CacheLayout::Growing && step.lengths;
  return step.visible || step.window || may_lack_rows || (step.bias && step.bias_may_hide);
}

struct Mask {
  Var addend;        // to the scores; null for none
  Var sees_nothing;  // Bool [batch or 1, heads or 1, queries or 1, 1]; null if every query sees a key
};

/// The mask for scores of `shape` and `dtype`.
Mask build_mask(const AttentionStep& step, const UpdatedCache& cache, const Shape& shape, DType dtype) {
  Builder& builder = *step.queries.builder;
  // Exporters mask with numbers such as -3e38, which become infinite in 16 bits.
  const bool narrows_bias = step.bias && bits_of(dtype) < 32;
  const DType wide = narrows_bias ? DType::F32 : dtype;
  Var addend = step.bias ? cast(step.bias, wide) : Var();
  if (addend && step.layout == CacheLayout::Window) addend = columns_for_window(addend, cache.positions);
  if (const Var visible = visible_rows(step, cache)) {
    addend = select(visible, addend ? addend : scalar(builder, wide, 0), scalar(builder, wide, kHidden));
  }
  if (!addend) return {};

  Mask mask = {.addend = conform(addend, shape)};
  const Var largest = reduce(ReduceOp::Max, mask.addend, {3});
  if (may_hide_all(step)) mask.sees_nothing = binary(BinaryOp::Equal, largest, kHidden);
  // A softmax ignores a shift of its row, and a row whose largest addend is 0 cannot overflow as a whole.
  if (narrows_bias) mask.addend = cast(mask.addend - largest, dtype);
  return mask;
}

/// The softmax of `scores` beside one more score for each head, whose own weight is left out.
Var softmax_with_sinks(Var scores, Var sinks) {
  const Shape heads = sizes_between(scores, 1, scores.rank() - 2);
  require(scores.builder->symbols().equal(sinks.type().elements(), product(heads)), "each head needs one sink");
  const Var column = broadcast_to(reshape(cast(sinks, scores.dtype()), joined(heads, {1, 1})),
                                  joined(sizes_between(scores, 0, scores.rank() - 1), {1}));
  return slice(softmax(concat({scores, column}, -1), -1), -1, 0, scores.dim(-1));
}

/// By ScoreStage.
std::array<Var, 4> score_stages(const AttentionStep& step, Var queries, Var keys, Var addend) {
  const Var scaled = matmul(queries, swap_axes(keys, -1, -2)) * step.scale;
  const Var capped = step.softcap > 0 ? unary(UnaryOp::Tanh, scaled / step.softcap) * step.softcap : scaled;
  const Var masked = plus(capped, addend);
  return {scaled, capped, masked, step.sinks ? softmax_with_sinks(masked, step.sinks) : softmax(masked, -1)};
}

}  // namespace

Attended attend(const AttentionStep& step) {
  const UpdatedCache cache = update_cache(step);
  const DType output_type = step.queries.dtype();
  // The Attention primitive has no cap and no sinks, and does not give its scores.
  const bool in_stages = step.softcap > 0 || step.sinks || step.wanted_scores;
  DType dtype = in_stages ? working_type(step.queries) : output_type;
  if (step.in_float64) dtype = DType::F64;

  const Shape per_query = sizes_between(step.queries, 0, 3);
  const Shape scores_shape = joined(per_query, {cache.rows.keys.dim(2)});
  const Mask mask = build_mask(step, cache, scores_shape, dtype);
  Var queries = cast(step.queries, dtype);
  Var keys = cast(cache.rows.keys, dtype);
  Var values = cast(cache.rows.values, dtype);
  Var addend = mask.addend;
  if (const Size groups = keys.dim(1); !queries.builder->symbols().equal(queries.dim(1), groups)) {
    for (Var* x : {&queries, &keys, &values, &addend}) *x = grouped(*x, groups);
  }

  const auto zero_if_nothing_seen = [&](Var x) {
    return mask.sees_nothing ? select(mask.sees_nothing, scalar_like(x, 0), x) : x;
  };
  Attended result = {.present = cache.present};
  if (in_stages) {
    const std::array<Var, 4> stages = score_stages(step, queries, keys, addend);
    result.output = matmul(stages.back(), values);
    if (step.wanted_scores) {
      result.scores = reshape(cast(stages[static_cast<size_t>(*step.wanted_scores)], output_type), scores_shape);
      if (step.wanted_scores == ScoreStage::Weights) result.scores = zero_if_nothing_seen(result.scores);
    }
  } else {
    result.output = attention(queries, keys, values, addend, step.scale);
  }
  result.output = zero_if_nothing_seen(reshape(cast(result.output, output_type), joined(per_query, {values.dim(-1)})));
  return result;
}

}  // namespace jumar::frontend
