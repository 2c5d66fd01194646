#pragma once

#include "runtime/onnx/ops/attend.hpp"

// Updates of a cache of keys and values, in each CacheLayout.

namespace jumar::frontend {

struct UpdatedCache {
  KeysAndValues present;
  /// The rows to attend to. Those that are not in use are zeros, since a weight of 0 times a NaN would be NaN.
  KeysAndValues rows;
  /// I64 [batch or 1, 1, 1, rows]: the position that each row holds.
  Var positions;
  /// Bool, of the same shape. Null if all rows are in use.
  Var in_use;
};

UpdatedCache update_cache(const AttentionStep& step);

/// `x`, which is [batch, heads, length, size], with zeros in place of the rows of entry b from `counts[b]` on.
Var keep_first_rows(Var x, Var counts);

}  // namespace jumar::frontend
