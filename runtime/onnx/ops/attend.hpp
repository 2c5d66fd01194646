#pragma once

#include <optional>

#include "runtime/onnx/context.hpp"

// The step that all attention operators share: add new keys and values to a cache, and attend to it.
// Queries, keys and values are [batch, heads, length, size]. Several heads of queries may share one of keys.

namespace jumar::frontend {

struct KeysAndValues {
  Var keys;
  Var values;
};

/// Where the new rows go in the cache.
enum class CacheLayout : uint8_t {
  /// The present is the past followed by the new rows.
  Growing,
  /// Row i holds position i, and the new rows are written from `starts` on. The present is as long as the past, or
  /// `total` if that is more. Rows that are not in use may hold anything.
  Buffer,
  /// The cache keeps its length, and holds the latest positions from row 0 on. This is GroupQueryAttention's
  /// `sliding_window_cache`, and needs a past, `starts`, `lengths` and `window`.
  Window,
};

/// The stages from the product of queries and keys to the weights of the values.
enum class ScoreStage : uint8_t { Scaled, Capped, Masked, Weights };

struct AttentionStep {
  Var queries;
  KeysAndValues fresh;  // may have no rows
  KeysAndValues past;   // null if there is none
  CacheLayout layout = CacheLayout::Growing;
  /// For Buffer and Window: no entry of the batch has more positions than this after the step.
  Size total;
  /// I64 [batch] or [1]: the position of each entry's first query. Null stands for the length of the past.
  Var starts;
  /// For Buffer: the least of `starts`, if it is known. Only the rows from there to `total` are then computed anew.
  std::optional<Size> first_start;
  /// I64 [batch]: how many positions each entry has after the step. Null if all keys are in use.
  Var lengths;

  /// A query sees no key at a later position than its own.
  bool causal = false;
  /// A query sees only the keys that are fewer than this many positions before it.
  std::optional<int64_t> window;
  /// A query sees no key that is more than this many positions after it.
  std::optional<int64_t> lookahead;
  /// Bool: the keys that a query may see. Like `bias`, it is null or broadcasts to [batch, heads, queries, positions].
  Var visible;
  /// Floats of any type, which are added to the scores.
  Var bias;
  /// False promises that `bias` holds no minus infinity, which saves the search for queries that see no key.
  bool bias_may_hide = true;

  float scale = 1;
  /// If positive, a score x becomes softcap * tanh(x / softcap) before the mask is added.
  float softcap = 0;
  /// [heads]: one more score for each head, which takes part in the softmax but has no value.
  Var sinks;
  bool in_float64 = false;
  /// The stage to return as `Attended::scores`.
  std::optional<ScoreStage> wanted_scores;
};

struct Attended {
  Var output;  // [batch, heads, queries, size of a value]; zeros for a query that sees no key
  KeysAndValues present;
  Var scores;  // [batch, heads, queries, keys], if wanted
};

Attended attend(const AttentionStep& step);

}  // namespace jumar::frontend
