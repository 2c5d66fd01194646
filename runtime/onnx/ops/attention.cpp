#include <cmath>

#include "runtime/onnx/ops/attend.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/heads.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// ONNX's Attention.

namespace jumar::frontend {
namespace {

using namespace ops;

/// Sets `visible` from a mask of booleans, or `bias` from one of numbers.
void read_mask(Context& node, const Size& keys, AttentionStep& step) {
  Var mask = node.optional_input(3);
  if (!mask) return;
  const bool is_boolean = mask.dtype() == DType::Bool;
  if (!is_boolean) mask = widened(mask);
  // From opset 24, a short mask hides the keys past its end. Before that, a last size of 1 broadcasts.
  if (node.opset() >= 24 && mask.rank() > 0 && node.symbols().less(mask.dim(-1), keys)) {
    Shape after(mask.rank());
    after.back() = keys - mask.dim(-1);
    mask = pad(mask, Shape(mask.rank()), after, scalar_like(mask, is_boolean ? 0 : -INFINITY));
  }
  if (is_boolean) {
    step.visible = mask;
  } else {
    step.bias = mask;
  }
}

/// The windows count the positions on one side of a query, and -1 stands for all of them.
void read_windows(Context& node, AttentionStep& step) {
  const int64_t left = node.integer("left_window_size", -1);
  const int64_t right = node.integer("right_window_size", -1);
  require(left >= -1 && right >= -1, "a window size must be -1 or more");
  if (left >= 0) step.window = (Size(left) + 1).value();
  if (right >= 0) step.lookahead = right;
}

std::vector<Var> attention_operator(Context& node) {
  AttentionStep step = {
      .queries = with_heads(node, node.input(0), "q_num_heads"),
      .fresh = {with_heads(node, node.input(1), "kv_num_heads"), with_heads(node, node.input(2), "kv_num_heads")},
      .past = {node.optional_input(4), node.optional_input(5)},
      .causal = node.flag("is_causal"),
      .softcap = node.real("softcap", 0),
      .in_float64 = node.dtype("softmax_precision", DType::F32) == DType::F64};
  step.scale = node.has("scale") ? node.real("scale") : default_scale(step.queries);
  read_mask(node, step.fresh.keys.dim(2) + (step.past.keys ? step.past.keys.dim(2) : 0), step);
  if (node.opset() >= 25) read_windows(node, step);
  if (const Var lengths = node.opset() >= 24 ? node.optional_input(6) : Var()) {
    // The keys are a cache that the model updates itself, so the queries stand at the end of its rows in use.
    step.lengths = cast(lengths, DType::I64);
    if (!step.past.keys) step.starts = step.lengths - size_scalar(node.builder(), step.queries.dim(2));
  }
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, "'qk_matmul_output_mode' must be 0 to 3");
  if (node.wants_output(3)) step.wanted_scores = static_cast<ScoreStage>(stage);

  const Attended result = attend(step);
  const Var y = node.input(0).rank() == 4 ? result.output : merge_heads(result.output);
  return {y, result.present.keys, result.present.values, result.scores};
}

}  // namespace

void add_attention(Registry& registry) {
  registry.add("Attention", 23, attention_operator,
               "Softmax runs in float32 or wider. `softcap` applies before the mask. A query that sees no key gives"
               " zeros.");
}

}  // namespace jumar::frontend
